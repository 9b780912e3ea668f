"""Which held-out queries are ranked, and their metrics by direction and by relation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from introfactor.data.graph import Graph
from introfactor.errors import UserError
from introfactor.tasks.kg import ranking
from introfactor.tasks.kg.batches import Queries
from introfactor.tasks.kg.embeddings import among


def held_out(graph: Graph, split: str, relations: Sequence[str]) -> np.ndarray:
    """The split's triples; with `relations`, only those that have one of them."""
    triples = graph.triples(split)
    if not relations:
        return triples
    chosen = triples[np.isin(triples[:, 1], graph.relation_ids(relations))]
    if len(triples) and not len(chosen):
        raise UserError(f"No {split} triple has the relation {' or '.join(relations)}. Choose other relations.")
    return chosen


def answerable(queries: Queries, candidates: np.ndarray | None) -> Queries:
    """The queries whose answer is a candidate."""
    if not (kept := among(queries.tails, candidates)).any():
        raise UserError("No held-out triple has one of the candidates as its head or tail. Give other candidates.")
    return Queries(*(each[kept] for each in queries))


def breakdown(queries: Queries, ranked: ranking.Ranked, labels: list[str]) -> dict[str, Any]:
    """What `eval --details` adds. `tail` is the direction that asks for the tail of (head, relation, ?)."""
    is_head, relation = np.divmod(queries.relations, len(labels))

    def by_direction(chosen: np.ndarray) -> dict[str, dict[str, float]]:
        parts = {"tail": chosen & (is_head == 0), "head": chosen & (is_head == 1)}
        return {name: ranking.summarise(ranked.ranks[part]) for name, part in parts.items() if part.any()}

    def of_relation(chosen: np.ndarray) -> dict[str, Any]:
        return {**ranking.summarise(ranked.ranks[chosen]), "by_direction": by_direction(chosen)}

    return {
        "hits_at_10_of_50_sampled": ranking.sampled_hits(ranked),
        "by_direction": by_direction(np.ones(len(relation), bool)),
        "by_relation": {labels[each]: of_relation(relation == each) for each in np.unique(relation)},
    }
