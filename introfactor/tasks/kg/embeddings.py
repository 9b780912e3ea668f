"""Node states and relations that answer queries, and the candidates that a rank scores for them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from introfactor.models.scores import Score
from introfactor.parallel.routes import Gather, Owners, index_tensor
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World

QUERIES_AT_ONCE = 1024
SCORES_AT_ONCE = {"cpu": 2**21, "cuda": 2**27}


def batches(count: int) -> Iterator[slice]:
    return (slice(start, start + QUERIES_AT_ONCE) for start in range(0, count, QUERIES_AT_ONCE))


@dataclass(frozen=True)
class Embeddings:
    """The score of (v, p, w) is ⟨queries(v, p), rows(w)⟩. All ranks must call each method alike."""

    states: ShardedTable
    relations: Tensor
    score: Score
    owners: Owners
    world: World

    def rows(self, entities: np.ndarray) -> Tensor:
        route = Gather.of(entities, self.owners, self.world.rank)
        return self.states.pull(route._replace(places=route.places.to(self.world.device)))

    def queries(self, heads: np.ndarray, edge_type: np.ndarray) -> Tensor:
        return self.score.product(self.rows(heads), self.relations[index_tensor(edge_type).to(self.world.device)])

    def blocks(
        self, candidates: np.ndarray | None, left_out: tuple[np.ndarray, np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Tensor, tuple[Tensor, Tensor]]]:
        """This rank's part of the ascending `candidates`, or of all entities, a block at a time.

        A block is its ids, its states, and where the pairs (query, entity) of `left_out` lie in its scores.
        """
        owners, rank, device = self.owners, self.world.rank, self.world.device
        ids = owners.members(rank) if candidates is None else candidates[owners.owner(candidates) == rank]
        positions, entities = left_out
        mine = np.flatnonzero((owners.owner(entities) == rank) & among(entities, candidates))
        mine = mine[entities[mine].argsort()]
        positions, columns = positions[mine], ids.searchsorted(entities[mine])
        shard = self.states.shard
        width = SCORES_AT_ONCE.get(device.type, SCORES_AT_ONCE["cpu"]) // max(QUERIES_AT_ONCE, shard.shape[1] // 4)
        for start in range(0, len(ids), width):
            block, inside = slice(start, start + width), slice(*columns.searchsorted([start, start + width]))
            rows = shard[block] if candidates is None else self.states.take(index_tensor(owners.local(ids[block])))
            places = index_tensor(positions[inside]).to(device), index_tensor(columns[inside] - start).to(device)
            yield ids[block], rows.to(device), places


def among(entities: np.ndarray, candidates: np.ndarray | None) -> np.ndarray:
    """Which of `entities` are in the ascending `candidates`; None is all entities."""
    if candidates is None:
        return np.ones(len(entities), bool)
    return candidates.take(candidates.searchsorted(entities), mode="clip") == entities
