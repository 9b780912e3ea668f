"""Filtered ranks and best answers, each rank scoring its own shard."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from introfactor import seeded
from introfactor.models.products import dot
from introfactor.models.scores import Score
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.routes import Owners, index_tensor
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.tasks.kg.batches import Queries
from introfactor.tasks.kg.embeddings import Embeddings, among, batches

Known = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For queries' heads and relations: every known answer, as (query's position, entity)."""

TIE = 1e-6
"""Scores tie if they differ by less than this part of the sum of their terms' sizes. Equal scores come out of products
of different shapes with different roundings, and a rank must not depend on that."""


class Ranked(NamedTuple):
    ranks: np.ndarray
    negatives: np.ndarray
    """How many candidates each answer was ranked against."""


def sample(triples: np.ndarray, queries: int) -> np.ndarray:
    """A fixed sample of triples that makes at most this many queries, whatever the seed."""
    count = max(1, queries // 2)
    if len(triples) <= count:
        return triples
    return triples[np.sort(seeded.permute(seeded.stream(0, "validation"), np.arange(count), len(triples)))]


def filtered_ranks(
    queries: Queries, known: Known, states: ShardedTable, relations: Tensor, score: Score, owners: Owners, world: World
) -> np.ndarray:
    """Each query's rank of its tail among the entities that are not other known answers; the mean rank on ties."""
    return rank(queries, known, Embeddings(states, relations, score, owners, world)).ranks


@torch.no_grad()
def rank(queries: Queries, known: Known, model: Embeddings, candidates: np.ndarray | None = None) -> Ranked:
    """`filtered_ranks`, among the ascending `candidates`. The tails must be known answers, and candidates."""
    count = sum(model.owners.sizes) if candidates is None else len(candidates)
    ranked = Ranked(np.empty(len(queries.heads)), np.empty(len(queries.heads), np.int64))
    for batch in batches(len(queries.heads)):
        heads, edge_type, tails = (each[batch] for each in queries)
        q, answers = model.queries(heads, edge_type), model.rows(tails)
        # In units of the tie's width, truncating a difference of scores gives its sign, or 0 for a tie.
        q = q / q.abs().amax(1, keepdim=True).clamp_min(1e-30)
        q = q / (TIE * (q * answers).abs().sum(1, keepdim=True)).clamp_min(1e-20)
        target = (q * answers).sum(1, keepdim=True)

        positions, entities = known(heads, edge_type)
        above_minus_below = torch.zeros(len(q), dtype=torch.float64, device=q.device)
        for _, rows, filtered in model.blocks(candidates, (positions, entities)):
            signs = dot(q, rows).sub_(target).clamp_(-1, 1).trunc_()
            signs[filtered] = -1
            above_minus_below += signs.sum(1)
        # The tail is itself known, so it counts as below. Then above + ties / 2 = (all + above − below) / 2.
        ranked.ranks[batch] = 1 + (count + all_ranks(model.world).total(above_minus_below).cpu().numpy()) / 2
        ranked.negatives[batch] = count - np.bincount(positions[among(entities, candidates)], minlength=len(q))
    return ranked


@torch.no_grad()
def best_answers(
    heads: np.ndarray,
    edge_type: np.ndarray,
    top: int,
    known: Known | None,
    model: Embeddings,
    candidates: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and scores [queries, at most `top`] of the best candidates, best first. A known one scores −∞."""
    q = model.queries(heads, edge_type)
    left_out = known(heads, edge_type) if known else (np.empty(0, np.int64),) * 2
    scores, entities = q.new_empty(len(q), 0), q.new_empty(len(q), 0, dtype=torch.int64)
    for ids, rows, filtered in model.blocks(candidates, left_out):
        block = dot(q, rows)
        block[filtered] = -math.inf
        block, columns = block.topk(min(top, len(ids)))
        scores, kept = torch.cat([scores, block], 1).topk(min(top, scores.shape[1] + block.shape[1]))
        entities = torch.cat([entities, index_tensor(ids).to(q.device)[columns]], 1).gather(1, kept)
    parts = model.world.gather((entities.cpu().numpy(), scores.cpu().numpy()))
    ids, values = (np.concatenate(each, 1) for each in zip(*parts, strict=True))
    order = np.lexsort((ids, -values))[:, :top]
    return np.take_along_axis(ids, order, 1), np.take_along_axis(values, order, 1)


def summarise(ranks: np.ndarray) -> dict[str, float]:
    hits = {f"hits_at_{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    return {"mrr": float(np.mean(1 / ranks)), **hits, "queries": len(ranks)}


def sampled_hits(ranked: Ranked) -> float:
    """What NBFNet reports as Hits@10 against 50 negatives (`hits@10_50`): the chance that fewer than 10 of 49
    negatives, drawn with replacement, beat the answer."""
    beaten = (ranked.ranks - 1) / np.maximum(ranked.negatives, 1)
    return float(np.mean(sum(math.comb(49, i) * beaten**i * (1 - beaten) ** (49 - i) for i in range(10))))
