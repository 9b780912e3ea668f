"""The softmax of queries over candidates, and its two gradients: the three products of the ReFactor step.

A query's own answer is always left out of the products and scored apart, in float32. With Z the softmax over the
other candidates and `miss` their total probability, the loss's gradients are

    query:  miss · (Z X − X[w])        answer:  −miss · q        candidates:  Zᵀ (miss · q)

so nothing cancels in bf16 when the model is confident and `miss` is tiny.
"""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from .group import Group
from .products import dot
from .tiles import TILE_BYTES, tile_shape

_LEFT_OUT = -1e30  # Finite, so that a rank whose only candidate is the answer computes no NaN.
_LOG2_E = math.log2(math.e)
_HAS_TRITON = find_spec("triton") is not None


@dataclass(frozen=True)
class Candidates:
    """The candidates that this rank scores. With a `group`, each of its ranks has other ones, and the same queries."""

    rows: Tensor
    """[n, K], on any device."""
    own: Tensor
    """[queries]: the row that is each query's own answer. Any number outside `rows` means that none is."""
    offset: float = 0
    """Added to the logits: log(N / n) for a sample."""
    group: Group = field(default_factory=Group)
    most_rows: int | None = None
    """The largest n in the group, so that all its ranks cut the same tiles."""


@dataclass(frozen=True)
class Tiling:
    dtype: torch.dtype | None = None
    """The type of the products' inputs. None: that of the queries."""
    queries: int | None = None
    """The most queries in a tile."""


class Softmax(Protocol):
    lse: Tensor
    """[queries], over this rank's candidates."""
    mean: Tensor
    """Z X, [queries, K]."""

    def spread(self, share: Tensor, factor: float, out: Tensor) -> None:
        """out += factor · Zᵀ (share · q), with one share for each query."""


class TiledSoftmax:
    """Keeps its probabilities if all candidates fit one tile. Otherwise it computes them twice, a block at a time."""

    lse: Tensor
    mean: Tensor

    def __init__(self, q: Tensor, rows: Tensor, own: Tensor, dtype: torch.dtype, width: int) -> None:
        if not len(rows):
            # One candidate that is always left out, so that this rank too takes part in the backward collectives.
            rows, own = rows.new_zeros(1, q.shape[1]), torch.zeros_like(own)
        self._q, self._own, self._wide_q = (q * _LOG2_E).to(dtype), own, q
        self._blocks = [(start, rows[start : start + width]) for start in range(0, len(rows), width)]
        for start, block in self._blocks:
            block = block.to(q.device, dtype)
            weights, top = self._last = self._weights(start, block)
            # To sum bf16 in float32, a CPU first copies it, so it gets a few rows at a time.
            parts = weights.split(max(1, 2**18 // len(block))) if weights.is_cpu and dtype != q.dtype else [weights]
            total = torch.cat([part.sum(1, dtype=q.dtype) for part in parts])
            lse, mean = top + total.log(), dot(weights, block.T).to(q.dtype).div_(total[:, None])
            if start:
                lse, mean = torch.logaddexp(self.lse, lse), self.mean.lerp(mean, (lse - self.lse).sigmoid()[:, None])
            self.lse, self.mean = lse, mean

    def _weights(self, start: int, block: Tensor) -> tuple[Tensor, Tensor]:
        """exp(logits − top) and top, each query's largest logit."""
        logits = dot(self._q, block)
        column = (self._own - start).clamp(0, len(block) - 1)
        place = torch.arange(len(column), device=column.device), column
        logits[place] = logits[place].masked_fill(column + start == self._own, _LEFT_OUT)
        top = logits.detach().amax(1)
        return logits.sub_(top[:, None]).exp2_(), top.to(self._wide_q) / _LOG2_E

    def spread(self, share: Tensor, factor: float, out: Tensor) -> None:
        for start, block in self._blocks:
            kept = start == self._blocks[-1][0]
            weights, top = self._last if kept else self._weights(start, block.to(self._q))
            scaled = (self._wide_q * (factor * share * (top - self.lse).exp())[:, None]).to(weights.dtype)
            out[start : start + len(block)] += dot(weights.T, scaled.T).to(out.device)


def contrast(
    q: Tensor, answers: Tensor, candidates: Candidates, tiling: Tiling, out: Tensor, factor: float = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """For queries q and their answers [B, K]: the cross-entropies [B], their gradient in q [B, K], and `miss` [B, 1].

    `factor` times the gradient in this rank's candidates is added to `out` [n, K]. Autograd can follow all of it.
    """
    dtype, rows, group = tiling.dtype or q.dtype, candidates.rows, candidates.group
    differentiate = torch.is_grad_enabled() and (q.requires_grad or rows.requires_grad)
    fused = not differentiate and _can_fuse(q, rows, dtype)
    area = TILE_BYTES.get(q.device.type, TILE_BYTES["cpu"]) // dtype.itemsize
    size, width = tile_shape(len(q), candidates.most_rows or len(rows), q.shape[1], area, tiling.queries)
    if fused:
        size = max(len(q), 1)

    def tile(q: Tensor, positive: Tensor, own: Tensor, out: Tensor | None) -> tuple[Tensor, ...]:
        out = torch.zeros_like(rows) if out is None else out
        softmax: Softmax
        if fused and len(rows) and len(q):
            from .fused_softmax import FusedSoftmax

            softmax = FusedSoftmax(q, rows, own)
        else:
            softmax = TiledSoftmax(q, rows, own, dtype, width)
        others = group.stack(softmax.lse).logsumexp(0)
        margin = others + candidates.offset - positive
        miss = margin.sigmoid()
        share = miss * (softmax.lse - others).exp()
        softmax.spread(share, factor, out)
        return -F.logsigmoid(-margin), softmax.mean * share[:, None], miss[:, None], out

    results = []
    for inputs in zip(*(each.split(size) for each in (q, (q * answers).sum(1), candidates.own)), strict=True):
        if differentiate and size < len(q):
            *result, gradient = checkpoint(tile, *inputs, None, use_reentrant=False, preserve_rng_state=False)
            out += gradient
        else:
            *result, _ = tile(inputs[0], inputs[1], inputs[2], out)
        results.append(result)
    losses, means, miss = (torch.cat(each) if len(each) > 1 else each[0] for each in zip(*results, strict=True))
    return losses, torch.addcmul(group.total(means), miss, answers, value=-1), miss


def _can_fuse(q: Tensor, rows: Tensor, dtype: torch.dtype) -> bool:
    if not (_HAS_TRITON and q.is_cuda and rows.is_cuda and dtype == torch.bfloat16):
        return False
    return q.shape[1] in range(4, 257, 4) and torch.cuda.get_device_capability(q.device)[0] >= 9
