"""How even a partition is, and how many edges it cuts."""

from dataclasses import dataclass

import numpy as np

from introfactor.data.graph import Graph
from introfactor.data.storage import chunks
from introfactor.graph_partition.partition import Partition


@dataclass(frozen=True)
class Quality:
    entities: list[int]
    edges: list[int]
    """For each rank, the training queries whose head it owns. A triple is two queries."""
    entity_balance: float
    """The largest part over the mean; 1 is even."""
    edge_balance: float
    cut_triples: int
    """Training triples whose head and tail have different owners."""
    cut_fraction: float


def measure(graph: Graph, partition: Partition) -> Quality:
    triples = graph.triples("train")
    edges, cut = np.zeros(partition.parts, np.int64), 0
    for chunk in chunks(triples):
        owners = partition.owner(chunk[:, ::2])
        edges += np.bincount(owners.ravel(), minlength=partition.parts)
        cut += int(np.count_nonzero(owners[:, 0] != owners[:, 1]))
    entity_balance, edge_balance = (float(np.max(sizes) / np.mean(sizes)) for sizes in (partition.sizes, edges))
    return Quality(partition.sizes, edges.tolist(), entity_balance, edge_balance, cut, cut / len(triples))
