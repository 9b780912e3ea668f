"""The products of `softmax.py` as two Triton kernels, which keep the logits out of memory at the price of computing
them twice. They differ from flash attention in that keys are also values, one key a query is left out, and no
gradient flows through the probabilities. Logits are in base 2."""

# mypy: allow-untyped-defs

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = math.log2(math.e)

# By padded width: rows that a program keeps, rows that it streams at a time, warps and pipeline stages.
SHAPES = {64: (64, 128, 4, 3), 128: (128, 64, 4, 3), 256: (128, 64, 8, 3)}


@triton.jit
def _logits(q, x, own, real, PARTIAL: tl.constexpr):
    """Against a block of candidates x, of which the first `real` exist."""
    columns = tl.arange(0, x.shape[0])[None, :]
    logits = tl.where(columns == own[:, None], -float("inf"), tl.dot(q, x.T))
    if PARTIAL:
        logits = tl.where(columns < real, logits, -float("inf"))
    return logits


@triton.jit
def _largest(q, candidates, own, first, stop, STREAM: tl.constexpr):
    top = tl.full([q.shape[0]], -1e30, tl.float32)
    for start in tl.range(first, stop, STREAM, num_stages=1):
        top = tl.maximum(top, tl.max(_logits(q, candidates.load([start, 0]), own - start, stop - start, True), 1))
    return top


@triton.jit
def _take_in(q, x, own, real, shift, total, weighted, PARTIAL: tl.constexpr):
    weights = tl.exp2(_logits(q, x, own, real, PARTIAL) - shift[:, None])
    return total + tl.sum(weights, 1), tl.dot(weights.to(x.dtype), x, weighted)


@triton.jit
def _sums(q, candidates, own, first, stop, shift, STREAM: tl.constexpr):
    """Σ 2^(logit − shift) and Σ 2^(logit − shift) · x over a span of candidates."""
    total, weighted = tl.zeros_like(shift), tl.zeros(q.shape, tl.float32)
    whole = stop // STREAM * STREAM
    for start in range(first, whole, STREAM):
        total, weighted = _take_in(q, candidates.load([start, 0]), own - start, STREAM, shift, total, weighted, False)
    return _take_in(q, candidates.load([whole, 0]), own - whole, stop - whole, shift, total, weighted, True)


@triton.jit
def _mean_kernel(
    queries, candidates, own_ptr, mean_ptr, lse_ptr, B, N, span,
    KEEP: tl.constexpr, STREAM: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    """One block of queries against one span of candidates: the softmax's mean and its log-sum-exp."""
    first, part = tl.program_id(0) * KEEP, tl.program_id(1)
    rows = first + tl.arange(0, KEEP)
    q = queries.load([first, 0])
    own = tl.load(own_ptr + rows, mask=rows < B, other=-1)
    start, stop = part * span, tl.minimum(N, (part + 1) * span)
    # A running maximum would rescale the sums at every block. The first block's is as exact, unless they overflow.
    top = _largest(q, candidates, own, start, tl.minimum(stop, start + STREAM), STREAM)
    total, mean = _sums(q, candidates, own, start, stop, top, STREAM)
    if tl.max(total) > 1e30:
        top = _largest(q, candidates, own, start, stop, STREAM)
        total, mean = _sums(q, candidates, own, start, stop, top, STREAM)
    total = tl.maximum(total, 1e-30)
    place = (part * B + rows).to(tl.int64)
    tl.store(lse_ptr + place, top + tl.log2(total), mask=rows < B)
    tl.store(mean_ptr + place[:, None] * K + tl.arange(0, K), mean / total[:, None], mask=(rows < B)[:, None])


@triton.jit
def _spread_kernel(
    candidates, queries, own_ptr, shift_ptr, out, factor, B, span,
    KEEP: tl.constexpr, STREAM: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    """One block of candidates against one span of queries: out += factor · 2^(logits − shift)ᵀ q."""
    first, part = tl.program_id(0) * KEEP, tl.program_id(1)
    rows = first + tl.arange(0, KEEP)
    x = candidates.load([first, 0])
    result = tl.zeros([KEEP, K], tl.float32)
    for start in range(part * span, tl.minimum(B, (part + 1) * span), STREAM):
        columns = start + tl.arange(0, STREAM)
        q = queries.load([start, 0])
        weights = tl.exp2(tl.dot(x, q.T) - tl.load(shift_ptr + columns)[None, :])
        weights = tl.where(rows[:, None] == tl.load(own_ptr + columns)[None, :], 0.0, weights)
        result = tl.dot(weights.to(q.dtype), q, result)
    out.atomic_add([first, 0], result * factor)


class FusedSoftmax:
    """See `softmax.Softmax`. For bf16 products on Hopper or later, where K is a multiple of 4 and at most 256."""

    def __init__(self, q: Tensor, rows: Tensor, own: Tensor) -> None:
        (B, K), N = q.shape, len(rows)
        self._width = max(64, triton.next_power_of_2(K))
        self._q, self._rows = self._operand(q * LOG2_E), self._operand(rows)
        self._own = own.clamp(-1, N).int()
        keep, stream, warps, stages = SHAPES[self._width]
        grid, span = _grid(B, keep, N, stream, warps, q.device)
        mean, lse = q.new_empty(grid[1], B, self._width), q.new_empty(grid[1], B)
        _mean_kernel[grid](
            self._blocks(self._q, keep), self._blocks(self._rows, stream), self._own, mean, lse, B, N, span,
            keep, stream, self._width, num_warps=warps, num_stages=stages,
        )  # fmt: skip
        lse /= LOG2_E
        if len(lse) == 1:
            self.lse, self.mean = lse[0], mean[0, :, :K]
        else:
            self.lse, self.mean = lse.logsumexp(0), (mean[..., :K] * lse.softmax(0)[..., None]).sum(0)

    def spread(self, share: Tensor, factor: float, out: Tensor) -> None:
        keep, stream, warps, stages = SHAPES[self._width]
        grid, span = _grid(len(out), keep, len(share), stream, warps, out.device)
        # Folded into the exponent, the share needs no second operand. Queries past the end get no weight.
        padding = (0, -len(share) % stream)
        shift = F.pad(self.lse * LOG2_E - share.log2(), padding, value=math.inf)
        _spread_kernel[grid](
            self._blocks(self._rows, keep), self._blocks(self._q, stream), F.pad(self._own, padding), shift,
            self._blocks(out, keep), factor / LOG2_E, len(share), span,
            keep, stream, self._width, num_warps=warps, num_stages=stages,
        )  # fmt: skip

    def _operand(self, x: Tensor) -> Tensor:
        x = x.bfloat16()
        return x.contiguous() if x.shape[1] == self._width else F.pad(x, (0, self._width - x.shape[1]))

    def _blocks(self, x: Tensor, rows: int) -> TensorDescriptor:
        """Blocks of rows for the copy engine, which reads zeros past the ends and writes nothing there."""
        return TensorDescriptor.from_tensor(x, [rows, self._width])


def _grid(
    kept: int, keep: int, streamed: int, stream: int, warps: int, device: torch.device
) -> tuple[tuple[int, int], int]:
    """Where the kept side alone cannot fill the GPU, the streamed side is cut into spans as well."""
    programs = triton.cdiv(kept, keep)
    at_once = torch.cuda.get_device_properties(device).multi_processor_count * (8 // warps)
    span = triton.cdiv(triton.cdiv(streamed, stream), max(1, at_once // programs)) * stream
    return (programs, triton.cdiv(streamed, span)), span
