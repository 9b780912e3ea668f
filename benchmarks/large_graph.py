"""How memory, step time and traffic behave as the graph grows, on two ranks."""

import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil
import torch.distributed as dist

from benchmarks.data_preparation import time_preparing, write_graph
from benchmarks.kg_step import graph, our_step
from benchmarks.timing import command, metrics, show, training
from introfactor.config import load_config
from introfactor.config.common import default_cache_dir
from introfactor.launcher import join, start_ranks
from introfactor.tasks.task import build_task
from introfactor.training.engine import Engine

RANKS, DIM = 2, 64
MODEL = [f"model.dim={DIM}", "model.n3=0.05", "model.relation_prediction=0", "train.batch_size=1024"]


def private_bytes(pid: int) -> int:
    """Anonymous memory. Mapped files are shared by a node's ranks, and the system can drop them."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])


def watched_run(settings: list[str]) -> tuple[int, float, list[dict[str, Any]]]:
    """Train, validate and save. Returns the largest rank's peak private memory, the seconds, and the metrics."""
    peak, start = 0, time.perf_counter()
    with training("kg", settings, RANKS) as (process, run):
        ranks: list[psutil.Process] = []
        while process.poll() is None:
            try:
                ranks = ranks if len(ranks) == RANKS else psutil.Process(process.pid).children()
                peak = max([peak, *(private_bytes(rank.pid) for rank in ranks)])
            except (OSError, IndexError, psutil.Error):
                pass  # A rank has just ended.
            time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(f"training with {settings} failed")
        return peak, time.perf_counter() - start, metrics(run)


def memory(path: Path, entities: int, negatives: int | str, steps: int, queries: int, empty: int) -> None:
    settings = [f"data.path={path}", *MODEL, f"model.negatives={negatives}", f"train.steps={steps}"]
    settings += [f"train.eval_queries={queries}", f"train.eval_every={steps}"]
    subprocess.run(command("partition", "kg", *settings, "--ranks", RANKS), check=True, capture_output=True)
    plan = json.loads(
        subprocess.check_output(command("plan", "kg", *settings, "--ranks", RANKS, "--json"), stderr=subprocess.DEVNULL)
    )
    peak, seconds, lines = watched_run(settings)
    share, used = 2 * entities * DIM * 4 / RANKS, peak - empty
    show(
        f"{entities:,} entities, negatives {negatives}, {steps} steps, ranked and saved",
        queries=lines[-1]["valid_queries"],
        seconds=seconds,
        ranking_seconds=lines[-1]["seconds"],
        peak_GB=used / 1e9,
        of_its_share=used / share,
        plan_over_peak=sum(plan["memory"].values()) / used,
    )


def count_traffic(settings: list[str], steps: int = 10) -> None:
    """On each rank: the bytes of the tensors that ten steps hand to each collective."""
    counts: Counter[str] = Counter()

    def counted(name: str, tensors: int) -> None:
        collective = getattr(dist, name)

        def call(*arguments: Any, **options: Any) -> Any:
            given = [*arguments, *([options["tensor"]] if "tensor" in options else [])][:tensors]
            counts[name] += sum(tensor.nbytes for tensor in given)
            return collective(*arguments, **options)

        setattr(dist, name, call)

    with join() as world:
        task = build_task(config := load_config("kg", settings), world)
        engine = Engine(task, config, world)
        engine.start()
        for name in ("all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single"):
            counted(name, 2)
        counted("all_reduce", 1)
        for step in range(1, steps + 1):
            engine.step(task.batch(step), 0.1)
        total = sum(world.gather(counts), Counter[str]())
        if world.is_first:
            label = " ".join(setting.rpartition("/")[2] for setting in settings if setting not in MODEL)
            show(
                f"kB a rank and step, {label}",
                **{name: size / steps / world.size / 1e3 for name, size in total.items()},
            )


def traffic(path: Path, *settings: str) -> None:
    if start_ranks(RANKS, ["-m", "benchmarks.large_graph", f"data.path={path}", *MODEL, *settings]):
        raise RuntimeError("counting the traffic failed")


def main(folder: Path, entities: int) -> None:
    small, medium = graph(folder, 10**5, 100, 10**6), graph(folder, entities // 10, 100, entities)
    large = graph(folder, entities, 100, 10 * entities)
    time_preparing(medium, entities, default_cache_dir())
    time_preparing(large, 10 * entities, default_cache_dir())
    tiny = ["data.path=demo:genealogy:32", "model.dim=2", "train.steps=200", "train.batch_size=2"]
    subprocess.run(command("prepare", "kg", *tiny), check=True, capture_output=True)
    empty = watched_run(tiny)[0]
    show("the empty process", GB=empty / 1e9)
    memory(large, entities, 1024, 200, 2000, empty)
    memory(large, entities, "all", 2, 100, empty)

    times = [our_step(path, DIM, 1024, "model.negatives=1024", every=100, ranks=RANKS) for path in (small, large)]
    show(
        f"sampled step at 100,000 and {entities:,} entities",
        small_ms=times[0] * 1e3,
        large_ms=times[1] * 1e3,
        ratio=times[1] / times[0],
    )
    for path, negatives in ((small, 1024), (large, 1024), (small, "all"), (medium, "all")):
        traffic(path, f"model.negatives={negatives}")
    communities = write_graph(folder / "communities.tsv", 10**5, 10**6, communities=50)
    for method in ("balanced", "metis"):
        traffic(communities, "model.negatives=1024", f"parallel.partition={method}")


if __name__ == "__main__":
    count_traffic(sys.argv[1:])
