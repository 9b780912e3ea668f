"""One softmax over several blocks of keys, each under the same mask.

Queries and outputs are [batch, heads, T, head_dim], and each block's keys and values [batch, kv_heads, S, head_dim].
The queries are the last T of the S positions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .flash import Kernel, kernel_for
from .group import wide
from .short import attend_short
from .tiles import SHORT_SEQUENCE


def attend(
    q: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor], mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """softmax(q [k_1 … k_i]ᵀ / √head_dim + [M … M]) [v_1 … v_i].

    `mask` broadcasts to [batch, heads, T, S], and is added to the scores or is True where a query may look.
    """
    queries, positions = q.shape[2], keys[0].shape[2]
    causal = causal and queries > 1
    short = q.is_cpu and queries == positions <= SHORT_SEQUENCE and not torch.compiler.is_compiling()
    if mask is None and causal and short:
        return attend_short(q, keys, values)
    if mask is None and (queries == positions or not causal) and (kernel := kernel_for(q, keys[0])):
        return _Merged.apply(kernel, causal, q, *keys, *values)

    dtype, k, v = q.dtype, torch.cat([*keys], 2), torch.cat([*values], 2)
    if q.is_cpu:
        q, k, v = wide(q), wide(k), wide(v)  # See `flash.Cpu`.
    if causal:
        past = torch.ones(queries, positions, dtype=torch.bool, device=q.device).tril(positions - queries)
        if mask is None:
            mask = past
        else:
            mask = mask & past if mask.dtype == torch.bool else torch.where(past, mask, -torch.inf)
    if mask is not None:
        mask = mask if mask.dtype == torch.bool else mask.to(q.dtype)
        mask = torch.cat([mask.expand(*mask.shape[:-1], positions)] * len(keys), dim=-1)
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=q.shape[1] != k.shape[1]).to(dtype)


class _Merged(torch.autograd.Function):
    """A flash kernel on each block, merged by log-sum-exp, so that the scores are never built.

    The kernels' log-sum-exp is not differentiable, and autograd through the merge would be silently wrong. But a
    backward kernel recomputes its probabilities from the log-sum-exp that it is given. Given the merged one, and the
    merged output, it returns exactly its block's part of the gradient.
    """

    @staticmethod
    def forward(ctx: Any, kernel: Kernel, causal: bool, *tensors: Tensor) -> Tensor:
        # Were q named in the signature, torch.compile would miscount the arguments of one block under no_grad.
        q, *blocks = tensors
        count = len(blocks) // 2
        parts = [kernel.forward(q, blocks[j], blocks[count + j], causal) for j in range(count)]
        out, lse = parts[0]
        for part, part_lse in parts[1:]:
            out = torch.lerp(out.to(lse.dtype), part.to(lse.dtype), (part_lse - lse).sigmoid()[..., None])
            lse = torch.logaddexp(lse, part_lse)
        out = _token_major(out.to(q.dtype))
        ctx.kernel, ctx.causal = kernel, causal
        ctx.save_for_backward(q, out, lse, *blocks)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, out, lse, *blocks = ctx.saved_tensors
        count, grad = len(blocks) // 2, _token_major(grad)
        parts = [ctx.kernel.backward(grad, q, blocks[j], blocks[count + j], out, lse, ctx.causal) for j in range(count)]
        grad_q = parts[0][0]
        for part in parts[1:]:
            grad_q = grad_q + part[0]
        return None, None, grad_q, *[part[1] for part in parts], *[part[2] for part in parts]


def _token_major(x: Tensor) -> Tensor:
    """The layout that the layer wants next. cuDNN also needs the output and its gradient in equal strides."""
    return x.transpose(1, 2).contiguous().transpose(1, 2)
