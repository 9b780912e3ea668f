"""Filtered ranking against all entities, each rank scoring its own shard."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from introfactor import seeded
from introfactor.models.products import dot
from introfactor.models.scores import Score
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.routes import Gather, Owners, index_tensor
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.tasks.kg.batches import Queries

Known = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For queries' heads and relations: every known answer, as (query's position, entity)."""

QUERIES_AT_ONCE = 1024
SCORES_AT_ONCE = {"cpu": 2**21, "cuda": 2**27}
TIE = 1e-6
"""Scores tie if they differ by less than this part of the sum of their terms' sizes. Equal scores come out of products
of different shapes with different roundings, and a rank must not depend on that."""


def sample(triples: np.ndarray, queries: int) -> np.ndarray:
    """A fixed sample of triples that makes at most this many queries, whatever the seed."""
    count = max(1, queries // 2)
    if len(triples) <= count:
        return triples
    return triples[np.sort(seeded.permute(seeded.stream(0, "validation"), np.arange(count), len(triples)))]


@torch.no_grad()
def filtered_ranks(
    queries: Queries, known: Known, states: ShardedTable, relations: Tensor, score: Score, owners: Owners, world: World
) -> np.ndarray:
    """Each query's rank of its tail among the entities that are not other known answers; the mean rank on ties."""
    device, ranks = world.device, [np.empty(0)]
    width = SCORES_AT_ONCE.get(device.type, SCORES_AT_ONCE["cpu"]) // QUERIES_AT_ONCE
    for first in range(0, len(queries.heads), QUERIES_AT_ONCE):
        heads, edge_type, tails = (each[first : first + QUERIES_AT_ONCE] for each in queries)
        route = Gather.of(np.concatenate([heads, tails]), owners, world.rank)
        head_states, answers = states.pull(route._replace(places=route.places.to(device))).chunk(2)
        q = score.product(head_states, relations[index_tensor(edge_type).to(device)])
        # In units of the tie's width, truncating a difference of scores gives its sign, or 0 for a tie.
        q = q / q.abs().amax(1, keepdim=True).clamp_min(1e-30)
        q = q / (TIE * (q * answers).abs().sum(1, keepdim=True)).clamp_min(1e-20)
        target = (q * answers).sum(1, keepdim=True)

        positions, entities = known(heads, edge_type)
        mine = owners.owner(entities) == world.rank
        rows = owners.local(entities[mine])
        order = rows.argsort()
        positions, rows = positions[mine][order], rows[order].astype(np.int64)

        above_minus_below = torch.zeros(len(q), dtype=torch.float64, device=device)
        for start in range(0, len(states.shard), width):
            signs = dot(q, states.shard[start : start + width].to(device)).sub_(target).clamp_(-1, 1).trunc_()
            filtered = slice(*rows.searchsorted([start, start + width]))
            signs[index_tensor(positions[filtered]).to(device), index_tensor(rows[filtered] - start).to(device)] = -1
            above_minus_below += signs.sum(1)
        # The tail is itself known, so it counts as below. Then above + ties / 2 = (all + above − below) / 2.
        ranks.append(1 + (sum(owners.sizes) + all_ranks(world).total(above_minus_below).cpu().numpy()) / 2)
    return np.concatenate(ranks)


def summarise(ranks: np.ndarray) -> dict[str, float]:
    hits = {f"hits_at_{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    return {"mrr": float(np.mean(1 / ranks)), **hits, "queries": len(ranks)}
