"""Wall time to a validation MRR of 0.33 on FB15k-237, beside the autograd trainer. Both validate after each epoch."""

import math
import time

import numpy as np
import torch
from torch import Tensor

from benchmarks.generated import FB15K_237
from benchmarks.kg_peers import AutogradTrainer, complex_scores
from benchmarks.tables import duration, show, times
from benchmarks.timing import metrics, training
from introfactor.config.common import default_cache_dir
from introfactor.config.data import GraphData
from introfactor.data import Graph, pin_source, prepare_graph
from introfactor.tasks.kg.batches import Queries

GOAL, DIM, BATCH, MOST_EPOCHS = 0.33, 256, 1024, 30


def ours(path: str) -> tuple[float, int]:
    """Seconds from the launch, with the files not yet prepared, and epochs."""
    epoch, start = math.ceil(FB15K_237[2] / (BATCH // 2)), time.perf_counter()
    model = f"model.dim={DIM} model.negatives=1024 model.relation_prediction=0"
    as_the_peer = f"model.step_size=0.1 train.learning_rate=0.1 train.decay_fraction=0 train.epochs={MOST_EPOCHS}"
    settings = f"{model} {as_the_peer} train.eval_every={epoch} train.eval_queries=100000"
    with training("fb15k-237", [f"data.path={path}", *settings.split()]) as (process, run):
        while process.poll() is None:
            if reached := [line["step"] for line in metrics(run) if line.get("valid_mrr", 0) >= GOAL]:
                return time.perf_counter() - start, reached[0] // epoch
            time.sleep(0.2)
    raise RuntimeError("the run ended short of the goal")


def queries(graph: Graph, split: str) -> Tensor:
    return torch.from_numpy(np.stack(Queries.both_ways(graph.triples(split), graph.num_relations), 1))


@torch.no_grad()
def validation_mrr(trainer: AutogradTrainer, graph: Graph) -> float:
    ranks = []
    for heads, relations, tails in (batch.T for batch in queries(graph, "valid").split(BATCH)):
        scores = complex_scores(trainer.states[heads], trainer.relations[relations], trainer.states)
        own = scores.gather(1, tails[:, None])
        scores[graph.known(heads.numpy(), relations.numpy())] = -math.inf
        ranks.append(1 + (scores > own).sum(1))
    return torch.cat(ranks).reciprocal().mean().item()


def peer(graph: Graph) -> tuple[float, int]:
    """Seconds, without its start and without reading the files, and epochs."""
    trainer, edges = AutogradTrainer(graph.num_entities, graph.num_relations, DIM), queries(graph, "train")
    start = time.perf_counter()
    for epoch in range(1, MOST_EPOCHS + 1):
        for batch in edges[torch.randperm(len(edges))].split(BATCH):
            trainer.step([*batch.T])
        if validation_mrr(trainer, graph) >= GOAL:
            return time.perf_counter() - start, epoch
    raise RuntimeError("the peer ended short of the goal")


def main(path: str) -> None:
    data = pin_source(GraphData(path=path), default_cache_dir())  # A download is not timed.
    own, epochs = ours(data.path)
    theirs, their_epochs = peer(prepare_graph(data, default_cache_dir()))
    show(
        f"from TSV to validation MRR {GOAL}: FB15k-237, dim {DIM}",
        f"{duration(own)} for {epochs} epochs, against {duration(theirs)} for {their_epochs}",
        times(theirs / own, "the autograd trainer", 10),
    )
