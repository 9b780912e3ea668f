"""Introspective attention without its projections, forward and backward, beside the two obvious ways to write it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.timing import DEVICE, seconds, show
from introfactor.models.blocks import attend

PATHS = 3


def dense(q: Tensor, k: list[Tensor], v: list[Tensor], mask: Tensor) -> Tensor:
    """The formula as it is written. `mask` is [M … M]."""
    return (q / math.sqrt(q.shape[-1]) @ torch.cat(k, 2).mT + mask).softmax(-1) @ torch.cat(v, 2)


def causal_masks(length: int, dtype: torch.dtype) -> list[Tensor]:
    causal = torch.full((length, length), -math.inf, device=DEVICE, dtype=dtype).triu(1)
    return [causal.repeat(1, i + 1) for i in range(PATHS)]


def compare(batch: int, heads: int, length: int, head_dim: int, dtype: torch.dtype) -> None:
    inputs = [
        torch.randn(batch, length, heads, head_dim, device=DEVICE, dtype=dtype).transpose(1, 2).requires_grad_()
        for _ in range(3 * PATHS)
    ]
    queries, keys, values = inputs[:PATHS], inputs[PATHS : 2 * PATHS], inputs[2 * PATHS :]
    masks, grad = causal_masks(length, dtype), torch.randn_like(queries[0])

    def ours(q: Tensor, k: list[Tensor], v: list[Tensor], _: Tensor) -> Tensor:
        return attend(q, k, v, causal=True)

    def masked(q: Tensor, k: list[Tensor], v: list[Tensor], mask: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, torch.cat(k, 2), torch.cat(v, 2), mask)

    def timed(path: Callable[..., Tensor], compiled: bool = False) -> float:
        def forward() -> list[Tensor]:
            return [path(queries[i], keys[: i + 1], values[: i + 1], masks[i]) for i in range(PATHS)]

        run = torch.compile(forward, dynamic=False) if compiled else forward
        return seconds(lambda: torch.autograd.grad(run(), inputs, [grad] * PATHS))

    own = timed(ours)
    figures = {"ms": own * 1e3, "times_dense": timed(dense) / own, "times_masked_SDPA": timed(masked) / own}
    if DEVICE.type == "cuda":
        figures["compiled_ms"] = timed(ours, compiled=True) * 1e3
    show(f"attention, batch {batch}, {heads} heads of {head_dim}, T {length}, {str(dtype)[6:]}", **figures)


def main() -> None:
    if DEVICE.type == "cuda":
        compare(4, 16, 4096, 128, torch.bfloat16)
        compare(12, 12, 1536, 64, torch.bfloat16)
    else:
        for batch, length in ((1, 2048), (2, 700), (12, 64)):
            compare(batch, 4, length, 64, torch.float32)
