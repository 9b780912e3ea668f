"""The products of `softmax.py` as two Triton kernels, which keep the logits out of memory at the price of computing
them twice. They differ from flash attention in that keys are also values, one key a query is left out, and no
gradient flows through the probabilities."""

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
def _mean_kernel(
    queries,
    candidates,
    own_ptr,
    mean_ptr,
    lse_ptr,
    B,
    N,
    span,
    KEEP: tl.constexpr,
    STREAM: tl.constexpr,
    K: tl.constexpr,
):
    """One block of queries against one span of candidates: the softmax's mean and its base-2 log-sum-exp."""
    first, part = tl.program_id(0) * KEEP, tl.program_id(1)
    rows = first + tl.arange(0, KEEP)
    q = queries.load([first, 0])
    own = tl.load(own_ptr + rows, mask=rows < B, other=-1)
    top = tl.full([KEEP], -1e30, tl.float32)
    total = tl.zeros([KEEP], tl.float32)
    mean = tl.zeros([KEEP, K], tl.float32)
    for start in range(part * span, tl.minimum(N, (part + 1) * span), STREAM):
        x = candidates.load([start, 0])
        logits = tl.dot(q, x.T)
        columns = tl.arange(0, STREAM)[None, :]
        logits = tl.where((columns != (own - start)[:, None]) & (columns < N - start), logits, -float("inf"))
        new_top = tl.maximum(top, tl.max(logits, 1))
        weights = tl.exp2(logits - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        mean = tl.dot(weights.to(x.dtype), x, mean * decay[:, None])
        top = new_top
    total = tl.maximum(total, 1e-30)
    place = (part * B + rows).to(tl.int64)
    tl.store(lse_ptr + place, top + tl.log2(total), mask=rows < B)
    tl.store(mean_ptr + place[:, None] * K + tl.arange(0, K), mean / total[:, None], mask=(rows < B)[:, None])


@triton.jit
def _spread_kernel(
    candidates, queries, values, own_ptr, lse_ptr, out_ptr, B, N, width, span,
    KEEP: tl.constexpr, STREAM: tl.constexpr, K: tl.constexpr, SHARED: tl.constexpr,
):  # fmt: skip
    """One block of candidates against one span of queries: out += Zᵀ values."""
    first, part = tl.program_id(0) * KEEP, tl.program_id(1)
    rows = first + tl.arange(0, KEEP)
    x = candidates.load([first, 0])
    result = tl.zeros([KEEP, K], tl.float32)
    for start in range(part * span, tl.minimum(B, (part + 1) * span), STREAM):
        columns = start + tl.arange(0, STREAM)
        logits = tl.dot(x, queries.load([start, 0]).T)
        weights = tl.exp2(logits - tl.load(lse_ptr + columns, mask=columns < B, other=float("inf"))[None, :])
        own = tl.load(own_ptr + columns, mask=columns < B, other=-1)
        weights = tl.where(rows[:, None] == own[None, :], 0.0, weights)
        result = tl.dot(weights.to(x.dtype), values.load([start, 0]), result)
    channels = tl.arange(0, K)[None, :]
    places, inside = out_ptr + rows.to(tl.int64)[:, None] * width + channels, (rows < N)[:, None] & (channels < width)
    if SHARED:
        tl.atomic_add(places, result, mask=inside, sem="relaxed")
    else:
        tl.store(places, tl.load(places, mask=inside) + result, mask=inside)


class FusedSoftmax:
    """See `softmax.Softmax`. For bf16 products on Hopper or later, with K up to 256."""

    def __init__(self, q: Tensor, rows: Tensor, own: Tensor) -> None:
        (B, K), N = q.shape, len(rows)
        self._width = max(64, triton.next_power_of_2(K))
        self._q, self._rows = self._operand(q * LOG2_E), self._operand(rows)
        self._own = own.clamp(-1, N).int()
        keep, stream, warps, stages = MEAN_SHAPES[self._width]
        grid, span = _grid(B, keep, N, stream, q.device)
        mean, lse = q.new_empty(grid[1], B, self._width), q.new_empty(grid[1], B)
        _mean_kernel[grid](
            _blocks(self._q, keep), _blocks(self._rows, stream), self._own, mean, lse, B, N, span,
            keep, stream, self._width, num_warps=warps, num_stages=stages,
        )  # fmt: skip
        lse /= LOG2_E
        self.lse = lse.logsumexp(0)
        self.mean = mean[0, :, :K] if len(mean) == 1 else (mean[..., :K] * lse.softmax(0)[..., None]).sum(0)

    def spread(self, values: Tensor, out: Tensor) -> None:
        (B, K), N = values.shape, len(out)
        keep, stream, warps, stages = SPREAD_SHAPES[self._width]
        grid, span = _grid(N, keep, B, stream, out.device)
        _spread_kernel[grid](
            _blocks(self._rows, keep), _blocks(self._q, stream), _blocks(self._operand(values), stream),
            self._own, self.lse * LOG2_E, out, B, N, K, span,
            keep, stream, self._width, grid[1] > 1, num_warps=warps, num_stages=stages,
        )  # fmt: skip

    def _operand(self, x: Tensor) -> Tensor:
        x = x.bfloat16()
        return x.contiguous() if x.shape[1] == self._width else F.pad(x, (0, self._width - x.shape[1]))


def _blocks(x: Tensor, rows: int) -> TensorDescriptor:
    """Blocks of rows for the copy engine, which reads zeros past the end."""
    return TensorDescriptor.from_tensor(x, [rows, x.shape[1]])


def _grid(kept: int, keep: int, streamed: int, stream: int, device: torch.device) -> tuple[tuple[int, int], int]:
    """Where the kept side alone cannot fill the GPU, the streamed side is cut into spans as well."""
    programs, processors = triton.cdiv(kept, keep), torch.cuda.get_device_properties(device).multi_processor_count
    span = triton.cdiv(triton.cdiv(streamed, stream), max(1, processors // programs)) * stream
    return (programs, triton.cdiv(streamed, span)), span
