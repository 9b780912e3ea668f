"""How memory, step time and traffic behave as the graph grows, on two ranks."""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil
import torch.distributed as dist

from benchmarks import preparation
from benchmarks.generated import graph, write_graph
from benchmarks.kg_step import our_step
from benchmarks.tables import duration, show
from benchmarks.timing import metrics, run_command, training
from introfactor.config import load_config
from introfactor.launcher import join, start_ranks
from introfactor.tasks.task import build_task
from introfactor.training.engine import Engine

RANKS, ENTITIES, DIM = 2, 10_000_000, 64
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


def memory(path: Path, negatives: int | str, steps: int, queries: int, empty: int, goal: float) -> None:
    settings = [f"data.path={path}", *MODEL, f"model.negatives={negatives}", f"train.steps={steps}"]
    settings += [f"train.eval_queries={queries}", f"train.eval_every={steps}"]
    run_command("partition", "kg", *settings, "--ranks", RANKS)
    plan = json.loads(run_command("plan", "kg", *settings, "--ranks", RANKS, "--json"))
    peak, seconds, lines = watched_run(settings)
    share, used = 2 * ENTITIES * DIM * 4 / RANKS, peak - empty
    ranked = f"{lines[-1]['valid_queries']:,} queries ranked"
    show(
        f"`negatives: {negatives}`, {steps} step{'s' * (steps > 1)}, a save, and {ranked}",
        f"{duration(seconds)}, of which ranking {duration(lines[-1]['seconds'])}",
        f"peak {used / 1e9:.2f} GB a rank, {used / share:.2f} of its share of the caches (goal {goal})",
        f"`plan` says {sum(plan['memory'].values()) / 1e9:.2f} GB",
    )


def count_traffic(result: Path, settings: list[str], steps: int = 10) -> None:
    """On each rank. Writes the bytes of the tensors that a step hands to each collective, as a mean over the ranks."""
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
            result.write_text(json.dumps({name: size / steps / world.size for name, size in total.items()}))


def traffic(work: str, path: Path, *settings: str) -> None:
    result = path.with_suffix(".json")
    if start_ranks(RANKS, ["-m", "benchmarks.large_graph", str(result), f"data.path={path}", *MODEL, *settings]):
        raise RuntimeError("counting the traffic failed")
    counts = json.loads(result.read_text())
    cut = [f"{counts['all_to_all_single'] / 1e3:,.0f} kB of it for cut edges"] if "all_to_all_single" in counts else []
    show(f"traffic, {work}", f"{sum(counts.values()) / 1e3:,.0f} kB a rank and step", *cut)


def main(folder: Path) -> None:
    small, medium, large = (graph(folder, count, 100, 10 * count) for count in (10**5, 10**6, ENTITIES))
    show("preparing 1 million entities and 10 million triples", *preparation.triples(medium, 10**7))
    show("preparing 10 million entities and 100 million triples", *preparation.triples(large, 10 * ENTITIES))
    tiny = ["data.path=demo:genealogy:32", "model.dim=2", "train.steps=200", "train.batch_size=2"]
    run_command("prepare", "kg", *tiny)
    empty = watched_run(tiny)[0]
    show("the empty process", f"{empty / 1e9:.2f} GB")
    memory(large, 1024, 200, 2000, empty, 1.25)
    memory(large, "all", 1, 100, empty, 1.9)

    times = [our_step(path, DIM, 1024, "model.negatives=1024", every=100, ranks=RANKS) for path in (small, large)]
    figures = f"{duration(times[0])} and {duration(times[1])}", f"a ratio of {times[1] / times[0]:.2f} (goal 1.5)"
    show("a sampled step at 100,000 and at 10 million entities", *figures)
    traffic("sampled, 100,000 entities", small, "model.negatives=1024")
    traffic("sampled, 10 million entities", large, "model.negatives=1024")
    traffic("all of 100,000 entities", small, "model.negatives=all")
    traffic("all of 1 million entities", medium, "model.negatives=all")
    communities = write_graph(folder / "communities.tsv", 10**5, 10**6, communities=50)
    for method in ("balanced", "metis"):
        settings = "model.negatives=1024", f"parallel.partition={method}"
        traffic(f"sampled, 100,000 entities in 50 communities, `{method}`", communities, *settings)


if __name__ == "__main__":
    count_traffic(Path(sys.argv[1]), sys.argv[2:])
