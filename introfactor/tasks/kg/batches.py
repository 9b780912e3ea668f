"""A step's queries and negatives, as functions of the seed and the step, and a rank's routes for them."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from introfactor import seeded
from introfactor.parallel.routes import Cut, Gather, Owners, index_tensor


class Queries(NamedTuple):
    """Edges (head, relation, tail) by global id. Relation p + R is the reciprocal of p."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @classmethod
    def both_ways(cls, triples: np.ndarray, num_relations: int, limit: int | None = None) -> "Queries":
        heads, relations, tails = np.asarray(triples, np.int64).T
        columns = ((heads, tails), (relations, relations + num_relations), (tails, heads))
        return cls(*(np.concatenate(pair)[:limit] for pair in columns))


class Schedule:
    """Each epoch visits the triples in a new order. Its last batch is filled up from its first, so that all batches
    have one shape."""

    def __init__(self, triples: np.ndarray, num_entities: int, num_relations: int, batch_size: int, seed: int) -> None:
        self.triples, self.num_entities, self.num_relations, self.seed = triples, num_entities, num_relations, seed
        self.batch_size = min(batch_size, 2 * len(triples))
        self._per_step = -(-self.batch_size // 2)
        self.steps_per_epoch = -(-len(triples) // self._per_step)

    def queries(self, step: int) -> Queries:
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        positions = (index * self._per_step + np.arange(self._per_step)) % len(self.triples)
        chosen = seeded.permute(seeded.stream(self.seed, "order", epoch), positions, len(self.triples))
        return Queries.both_ways(np.take(self.triples, chosen, axis=0), self.num_relations, self.batch_size)

    def negatives(self, step: int, count: int) -> np.ndarray:
        """Drawn from all entities, without replacement, in ascending order."""
        return np.sort(seeded.permute(seeded.stream(self.seed, "negatives", step), np.arange(count), self.num_entities))


class WholeBatch(NamedTuple):
    """Every rank computes all queries, against its own shard."""

    ends: Gather
    """The heads, then the tails."""
    edge_type: Tensor
    own_tails: Tensor
    """Each query's tail as a row of this rank's shard, or −1."""
    own_ends: Tensor
    """The positions in `ends` that this rank owns."""
    own_rows: Tensor
    """Their rows."""
    most_rows: int

    @classmethod
    def of(cls, queries: Queries, owners: Owners, rank: int) -> "WholeBatch":
        ends = np.concatenate([queries.heads, queries.tails])
        rows = np.where(owners.owner(ends) == rank, owners.local(ends).astype(np.int64), -1)
        own = np.flatnonzero(rows >= 0)
        indices = (queries.relations, rows[len(queries.heads) :], own, rows[own])
        return cls(Gather.of(ends, owners, rank), *map(index_tensor, indices), max(owners.sizes))  # type: ignore[call-arg,arg-type]


class SampledBatch(NamedTuple):
    """A rank computes the queries whose head it owns, against the shared negatives."""

    rows: Tensor
    """In this rank's shard: its queries' heads, then those of their tails that it owns."""
    cut: Cut
    """The other tails."""
    edge_type: Tensor
    tail_ids: Tensor
    negatives: Gather
    negative_ids: Tensor
    offset: float

    @classmethod
    def of(cls, queries: Queries, negatives: np.ndarray, owners: Owners, rank: int) -> "SampledBatch":
        cut, mine = Cut.of(owners.owner(queries.heads), queries.tails, owners, rank)
        tails = queries.tails[mine]
        own_ends = np.concatenate([queries.heads[mine], tails[: len(mine) - sum(cut.borrowed)]])
        return cls(
            index_tensor(owners.local(own_ends)),
            cut,
            index_tensor(queries.relations[mine]),
            index_tensor(tails),
            Gather.of(negatives, owners, rank),
            index_tensor(negatives),
            math.log(sum(owners.sizes) / len(negatives)),
        )
