"""What a second rank gains, and how soon the commands answer."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.kg_step import FB15K_237, graph, our_step
from benchmarks.timing import command, metrics, seconds, show, step_line, training


def two_ranks(folder: Path) -> None:
    path, thread = graph(folder, *FB15K_237), "launch.threads=1"
    one, two = (our_step(path, 256, 1024, thread, ranks=ranks) for ranks in (1, 2))
    show("kg, 2 ranks of one thread", ms=two * 1e3, times_one_rank=one / two)

    model = "model.dim=1024 model.heads=16 model.layers=1 model.context=1024"
    settings = f"data.path=demo:python-docs {model} train.batch_size=4 {thread}"
    one = step_line("lm", settings.split(), every=1, lines=3)["seconds"]
    for name, size in (("DP", 1), ("TP", 2)):
        two = step_line("lm", [*settings.split(), f"parallel.model_parallel_size={size}"], every=1, lines=3, ranks=2)[
            "seconds"
        ]
        show(f"lm at width 1,024, {name} 2 of one thread", ms=two * 1e3, times_one_rank=one / two)


def start_up(folder: Path) -> None:
    def timed(arguments: list[str]) -> float:
        return seconds(lambda: subprocess.run(arguments, capture_output=True))

    def importing(modules: str) -> float:
        # Without the interpreter's shutdown, which a first step does not wait for either.
        return timed([sys.executable, "-c", f"import os, {modules}; os._exit(0)"])

    show("--help", seconds=timed(command("--help")))
    show("a config error", seconds=timed(command("train", "kg-demo", "train.stpes=1")))
    path, run = graph(folder, *FB15K_237), folder / "short-run"
    subprocess.run(
        command("train", "kg", f"data.path={path}", "train.steps=1", f"run_dir={run}"), check=True, capture_output=True
    )
    predict = command("predict", run, "--head", "Q1", "--relation", "P1")
    subprocess.run(predict, check=True, capture_output=True)
    show("predict", seconds_over_importing_torch=timed(predict) - importing("torch"))

    libraries = importing("torch, deepspeed")
    for recipe in ("kg-demo", "lm-demo"):
        subprocess.run(command("prepare", recipe), check=True, capture_output=True)
        start = time.perf_counter()
        with training(recipe, ["train.log_every=1"]) as (process, run):
            while not metrics(run) and process.poll() is None:
                time.sleep(0.02)
            show(
                f"{recipe}, launch to first step",
                seconds_over_importing_the_libraries=time.perf_counter() - start - libraries,
            )
