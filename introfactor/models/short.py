"""Causal attention over several blocks of keys, for short sequences on a CPU.

torch's CPU flash kernel skips masked keys only 512 at a time, and computes the probabilities twice. This takes a tile
of queries against the keys up to its end, and keeps the probabilities.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .group import wide
from .tiles import query_tile


def attend_short(q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """Queries and outputs are [batch, heads, T, head_dim], and each block [batch, kv_heads, T, head_dim]."""
    # With the blocks interleaved by position, all that a query may see is one run of keys.
    k, v = (wide(torch.stack([*blocks], 3)) for blocks in (keys, values))
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    k, v = (each.flatten(2, 3).flatten(0, 1) for each in (k, v))
    with torch.autocast("cpu", enabled=False):
        return _ShortAttention.apply(wide(q).flatten(0, 1) * q.shape[-1] ** -0.5, k, v).view(q.shape).to(q.dtype)


class _ShortAttention(torch.autograd.Function):
    """Autograd would pad each tile's gradient to all the keys."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        tile, blocks = query_tile(q.shape[1]), k.shape[1] // q.shape[1]
        mask = q.new_full((tile, tile), -torch.inf).triu(1).repeat_interleave(blocks, 1)
        outputs, kept = [], []
        for index, queries in enumerate(q.split(tile, 1)):
            start, size = index * tile * blocks, queries.shape[1]
            seen = start + size * blocks
            scores = queries @ k[:, :seen].mT
            scores[..., start:] += mask[:size, : size * blocks]
            kept.append(scores.softmax(-1))
            outputs.append(kept[-1] @ v[:, :seen])
        ctx.save_for_backward(q, k, v, *kept)
        return torch.cat(outputs, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        q, k, v, *kept = ctx.saved_tensors
        tile, grads_q = kept[0].shape[1], []
        for queries, grad_out, p in reversed([*zip(q.split(tile, 1), grad.split(tile, 1), kept, strict=True)]):
            seen = p.shape[2]
            grad_scores = torch._softmax_backward_data(grad_out @ v[:, :seen].mT, p, -1, p.dtype)
            grads_q.append(grad_scores @ k[:, :seen])
            if seen == k.shape[1]:
                grad_k, grad_v = grad_scores.mT @ queries, p.mT @ grad_out
            else:
                grad_k[:, :seen] += grad_scores.mT @ queries
                grad_v[:, :seen] += p.mT @ grad_out
        return torch.cat(grads_q[::-1], 1), grad_k, grad_v
