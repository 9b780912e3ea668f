"""A step of the ReFactor GNN through the command, on generated graphs, beside its peers."""

from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import kg_peers
from benchmarks.generated import FB15K_237, graph
from benchmarks.tables import duration, number, show, times
from benchmarks.timing import DEVICE, PRECISIONS, metrics, seconds, step_line, training

CPU_GOALS = {"fp32": (4, 1.2, None), "bf16": (12, 4, 1.2)}
"""Beside the dense layer, the autograd trainer, and that trainer in bf16."""


def our_step(path: Path, dim: int, batch: int, *settings: str, every: int = 10, ranks: int = 1) -> float:
    fixed = f"model.dim={dim} train.batch_size={batch} model.negatives=all model.relation_prediction=0 model.n3=0.05"
    return step_line("kg", [f"data.path={path}", *fixed.split(), *settings], every, ranks=ranks)["seconds"]


def beside_peers(folder: Path, size: tuple[int, int, int], dim: int, batch: int, every: int) -> None:
    path, shape = graph(folder, *size), (*size[:2], dim, batch)
    peers = {"the dense layer": kg_peers.dense_layer(*shape), "the autograd trainer": kg_peers.autograd_trainer(*shape)}
    theirs = {name: seconds(step) for name, step in peers.items()}
    for precision, dtype in PRECISIONS.items():
        if precision == "bf16":
            theirs["that trainer in bf16"] = seconds(kg_peers.autograd_trainer(*shape, bf16=True))
        own = our_step(path, dim, batch, f"train.precision={precision}", every=every)
        goals = CPU_GOALS[precision] if size == FB15K_237 and DEVICE.type == "cpu" else (None, None, None)
        products = seconds(kg_peers.three_products(size[0], dim, batch, dtype)) / own
        show(
            f"`kg` step in {precision}: all of {size[0]:,} entities, dim {dim}, batch {batch:,}",
            duration(own),
            *(times(theirs[name] / own, name, goal) for name, goal in zip(theirs, goals, strict=False)),
            f"{products:.0%} of its three products' rate" + (" (goal 75%)" if goals[0] else ""),
        )


def on_gpu(folder: Path) -> None:
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    burst, sustained = (2 * 8192**3 / seconds(lambda: matrix @ matrix, budget) for budget in (0.05, 2))
    show("an 8,192³ product in bf16", f"{number(burst / 1e12)} TFLOP/s", f"{number(sustained / 1e12)} over two seconds")

    own = our_step(graph(folder, 10**6, 100, 2 * 10**6), 256, 4096, every=20)
    share = 3 * 2 * 4096 * 10**6 * 256 / own / burst
    work = "`kg` step in bf16: all of 1,000,000 entities, dim 256, batch 4,096"
    show(work, duration(own), f"its three products at **{share:.0%}** of that first rate (goal 60%)")
    own = our_step(graph(folder, 10**7, 100, 10**7), 128, 65_536, "model.negatives=1024", every=100)
    work = "`kg` step in bf16: 1,024 negatives of 10,000,000 entities, dim 128, batch 65,536"
    show(work, duration(own), f"**{number(32_768 / own / 1e6)} million** triples a second (goal 10)")
    beside_peers(folder, FB15K_237, 256, 1024, every=200)


def beside_pykeen(folder: Path) -> None:
    """Queries a second, with PyKEEN at the best of several batch sizes."""
    if find_spec("pykeen") is None:
        raise SystemExit("PyKEEN is missing: pip install '.[benchmarks]'")
    path, shape = graph(folder, *FB15K_237), (*FB15K_237[:2], 256)
    for negatives, sizes, goal in ((None, (64, 256, 1024, 4096), 50), (1024, (8, 32, 128, 256), 10)):
        peer = max(batch / seconds(kg_peers.pykeen_trainer(*shape, batch, negatives)) for batch in sizes)
        own = 1024 / our_step(path, 256, 1024, f"model.negatives={negatives or 'all'}")
        work = (
            f"`kg` step with {f'{negatives:,} negatives' if negatives else 'all entities'}: FB15k-237's size, dim 256"
        )
        show(work, f"{own:,.0f} queries a second", times(own / peer, "PyKEEN", goal))
    peer = max(4096 / seconds(kg_peers.pykeen_evaluation(*shape, batch, 2048)) for batch in (64, 256, 1024))
    with training("kg", [f"data.path={path}", "model.dim=256", "train.steps=1"]) as (process, run):
        process.wait()
        line = metrics(run)[-1]
    own = line["valid_queries"] / line["seconds"]
    show("filtered evaluation: the same", f"{own:,.0f} queries a second", times(own / peer, "PyKEEN", 10))


def main(folder: Path) -> None:
    if DEVICE.type == "cuda":
        on_gpu(folder)
    else:
        beside_peers(folder, FB15K_237, 256, 1024, every=10)
        beside_peers(folder, (3000, 20, 40_000), 400, 500, every=30)
