"""Introspective attention without its projections, forward and backward, beside the two obvious ways to write it."""

import math
from collections.abc import Callable
from itertools import zip_longest

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.tables import duration, show, times
from benchmarks.timing import DEVICE, seconds
from introfactor.models.blocks import attend

PATHS = 3


def dense(q: Tensor, k: list[Tensor], v: list[Tensor], mask: Tensor) -> Tensor:
    """The formula as it is written. `mask` is [M … M]."""
    return (q / math.sqrt(q.shape[-1]) @ torch.cat(k, 2).mT + mask).softmax(-1) @ torch.cat(v, 2)


def causal_masks(length: int, dtype: torch.dtype) -> list[Tensor]:
    causal = torch.full((length, length), -math.inf, device=DEVICE, dtype=dtype).triu(1)
    return [causal.repeat(1, i + 1) for i in range(PATHS)]


def compare(batch: int, heads: int, length: int, head_dim: int, *goals: float) -> None:
    precision, dtype = ("bf16", torch.bfloat16) if DEVICE.type == "cuda" else ("fp32", torch.float32)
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

    def timed(path: Callable[..., Tensor]) -> float:
        def both_passes() -> None:
            outputs = [path(queries[i], keys[: i + 1], values[: i + 1], masks[i]) for i in range(PATHS)]
            torch.autograd.grad(outputs, inputs, [grad] * PATHS)

        return seconds(both_passes)

    own, peers = timed(ours), {"the dense formula": dense, "masked SDPA": masked}
    show(
        f"attention at T = {length:,}: batch {batch}, {heads} heads of {head_dim}, {precision}",
        duration(own),
        *(times(timed(peers[name]) / own, name, goal) for name, goal in zip_longest(peers, goals)),
    )


def main() -> None:
    if DEVICE.type == "cuda":
        compare(4, 16, 4096, 128, 5, 2)
        compare(12, 12, 1536, 64)
    else:
        compare(1, 4, 2048, 64, 3, 1.6)
        compare(2, 4, 700, 64)
        compare(12, 4, 64, 64, 1, 1)
