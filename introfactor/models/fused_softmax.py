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
MEAN_SHAPES = {64: (128, 128, 8, 3), 128: (128, 128, 8, 3), 256: (128, 64, 8, 3)}
SPREAD_SHAPES = {64: (128, 128, 8, 3), 128: (128, 128, 8, 3), 256: (128, 64, 8, 3)}


@triton.jit
def _take_in(q, x, own, real, top, total, mean, PARTIAL: tl.constexpr):
    """Add a block of candidates x, of which the first `real` exist, to a running softmax."""
    columns = tl.arange(0, x.shape[0])[None, :]
    logits = tl.where(columns == own[:, None], -float("inf"), tl.dot(q, x.T))
    if PARTIAL:
        logits = tl.where(columns < real, logits, -float("inf"))
    new_top = tl.maximum(top, tl.max(logits, 1))
    weights = tl.exp2(logits - new_top[:, None])
    decay = tl.exp2(top - new_top)
    return new_top, total * decay + tl.sum(weights, 1), tl.dot(weights.to(x.dtype), x, mean * decay[:, None])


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
    top, total, mean = tl.full([KEEP], -1e30, tl.float32), tl.zeros([KEEP], tl.float32), tl.zeros([KEEP, K], tl.float32)
    stop = tl.minimum(N, (part + 1) * span)
    whole = stop // STREAM * STREAM
    for start in range(part * span, whole, STREAM):
        top, total, mean = _take_in(q, candidates.load([start, 0]), own - start, STREAM, top, total, mean, False)
    top, total, mean = _take_in(q, candidates.load([whole, 0]), own - whole, stop - whole, top, total, mean, True)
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
        keep, stream, warps, stages = MEAN_SHAPES[self._width]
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
        keep, stream, warps, stages = SPREAD_SHAPES[self._width]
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
