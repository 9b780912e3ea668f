"""A step of the ReFactor GNN through the command, on generated graphs, beside its peers."""

from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import kg_peers
from benchmarks.data_preparation import write_graph
from benchmarks.timing import DEVICE, metrics, seconds, show, step_line, training

FB15K_237 = 14_541, 237, 272_115
"""Entities, relations and triples."""


def graph(folder: Path, entities: int, relations: int, triples: int) -> Path:
    path = folder / f"graph-{entities}-{relations}-{triples}.tsv"
    return path if path.exists() else write_graph(path, entities, triples, relations=relations)


def our_step(path: Path, dim: int, batch: int, *settings: str, every: int = 10, ranks: int = 1) -> float:
    fixed = f"model.dim={dim} train.batch_size={batch} model.negatives=all model.relation_prediction=0 model.n3=0.05"
    return step_line("kg", [f"data.path={path}", *fixed.split(), *settings], every, ranks=ranks)["seconds"]


def beside_peers(folder: Path, size: tuple[int, int, int], dim: int, batch: int, every: int) -> None:
    path, shape = graph(folder, *size), (*size[:2], dim, batch)
    dense, trainer = seconds(kg_peers.dense_layer(*shape)), seconds(kg_peers.autograd_trainer(*shape))
    for precision, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16)):
        own = our_step(path, dim, batch, f"train.precision={precision}", every=every)
        figures = {"ms": own * 1e3, "times_dense_layer": dense / own, "times_fp32_trainer": trainer / own}
        if precision == "bf16":
            figures["times_bf16_trainer"] = seconds(kg_peers.autograd_trainer(*shape, bf16=True)) / own
        figures["of_the_products_rate"] = seconds(kg_peers.three_products(size[0], dim, batch, dtype)) / own
        show(f"kg step, all of {size[0]:,} entities, dim {dim}, batch {batch:,}, {precision}", **figures)


def on_gpu(folder: Path) -> None:
    matrix = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    rate = 2 * 8192**3 / seconds(lambda: matrix @ matrix, budget=0.05)
    sustained = 2 * 8192**3 / seconds(lambda: matrix @ matrix, budget=2)
    show(
        f"{torch.cuda.get_device_name()}, 8,192³ product in bf16", TFLOPs=rate / 1e12, sustained_TFLOPs=sustained / 1e12
    )

    own = our_step(graph(folder, 10**6, 100, 2 * 10**6), 256, 4096, every=20)
    flops = 3 * 2 * 4096 * 10**6 * 256 / own
    show(
        "kg step, all of 1,000,000 entities, dim 256, batch 4,096",
        ms=own * 1e3,
        of_the_rate=flops / rate,
        of_the_sustained_rate=flops / sustained,
    )
    own = our_step(graph(folder, 10**7, 100, 10**7), 128, 65_536, "model.negatives=1024", every=100)
    show("kg step, 1,024 negatives of 10,000,000, dim 128, batch 65,536", ms=own * 1e3, triples_a_second=32_768 / own)
    beside_peers(folder, FB15K_237, 256, 1024, every=200)


def beside_pykeen(folder: Path) -> None:
    """Queries a second, with PyKEEN at the best of several batch sizes."""
    if find_spec("pykeen") is None:
        print("PyKEEN is not installed, so its rows are left out: pip install pykeen")
        return
    path, shape = graph(folder, *FB15K_237), (*FB15K_237[:2], 256)
    for negatives in (None, 1024):
        peer = max(batch / seconds(kg_peers.pykeen_trainer(*shape, batch, negatives)) for batch in (8, 32, 128))
        own = 1024 / our_step(path, 256, 1024, f"model.negatives={negatives or 'all'}")
        show(f"kg step, {negatives or 'all'} candidates", queries_a_second=own, times_PyKEEN=own / peer)
    peer = max(4 * batch / seconds(kg_peers.pykeen_evaluation(*shape, batch)) for batch in (8, 32, 128))
    with training("kg", [f"data.path={path}", "model.dim=256", "train.steps=1"]) as (process, run):
        process.wait()
        line = metrics(run)[-1]
    own = line["valid_queries"] / line["seconds"]
    show("filtered evaluation", queries_a_second=own, times_PyKEEN=own / peer)


def main(folder: Path) -> None:
    if DEVICE.type == "cuda":
        on_gpu(folder)
    else:
        beside_peers(folder, FB15K_237, 256, 1024, every=10)
        beside_peers(folder, (3000, 20, 40_000), 400, 500, every=30)
        beside_pykeen(folder)
