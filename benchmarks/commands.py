"""What a second rank gains, and how soon the commands answer."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.generated import FB15K_237, graph
from benchmarks.kg_step import our_step
from benchmarks.tables import duration, show, times
from benchmarks.timing import command, metrics, run_command, seconds, step_line, training


def two_ranks(folder: Path) -> None:
    path, thread = graph(folder, *FB15K_237), "launch.threads=1"
    one, two = (our_step(path, 256, 1024, thread, ranks=ranks) for ranks in (1, 2))
    show("`kg` on 2 ranks: all of 14,541 entities, dim 256", duration(two), times(one / two, "one rank", 1.7))

    model = "model.dim=1024 model.heads=16 model.layers=1 model.context=1024"
    settings = f"data.path=demo:python-docs {model} train.batch_size=4 {thread}".split()
    one = step_line("lm", settings, every=1, lines=3)["seconds"]
    for name, size, goal in (("DP", 1, 1.7), ("TP", 2, 1.5)):
        layout = f"parallel.model_parallel_size={size}"
        two = step_line("lm", [*settings, layout], every=1, lines=3, ranks=2)["seconds"]
        work = f"`lm` at {name} 2: 1 layer of width 1,024, context 1,024, batch 4"
        show(work, duration(two), times(one / two, "one rank", goal))


def first_step(recipe: str) -> float:
    start = time.perf_counter()
    with training(recipe, ["train.log_every=1"]) as (process, run):
        while not metrics(run):
            if process.poll() is not None:
                raise RuntimeError(f"{recipe} ended early")
            time.sleep(0.02)
        return time.perf_counter() - start


def start_up(folder: Path) -> None:
    def timed(arguments: list[str]) -> float:
        return seconds(lambda: subprocess.run(arguments, capture_output=True))

    def importing(modules: str) -> float:
        # Without the interpreter's shutdown, which a first step does not wait for either.
        return timed([sys.executable, "-c", f"import os, {modules}; os._exit(0)"])

    show("`--help`", f"{duration(timed(command('--help')))} (goal 500 ms)")
    show("a config error", f"{duration(timed(command('train', 'kg-demo', 'train.stpes=1')))} (goal 500 ms)")
    path, run = graph(folder, *FB15K_237), folder / "short-run"
    run_command("train", "kg", f"data.path={path}", "train.steps=1", f"run_dir={run}")
    predict = seconds(lambda: run_command("predict", run, "--head", "Q1", "--relation", "P1"))
    show("`predict`", duration(predict), f"{duration(predict - importing('torch'))} over importing torch (goal 1.5 s)")

    libraries = importing("torch, deepspeed")
    # Any torch optimiser imports torch's compiler, and ZeRO its back end too.
    for recipe, later in (("kg-demo", "torch._dynamo"), ("lm-demo", "deepspeed.runtime.zero.muon.muon_optimizer")):
        run_command("prepare", recipe)
        own = statistics.median(first_step(recipe) for _ in range(3))
        over = f"{duration(own - libraries)} over importing torch and DeepSpeed (goal 2 s)"
        rest = f"{duration(own - importing(f'torch, deepspeed, {later}'))} over all that they go on to import"
        show(f"`{recipe}`, from launch to the first step", duration(own), over, rest)
