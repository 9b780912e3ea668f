"""torch's flash-attention kernels, with their log-sum-exp. They are private, so this file alone names them.

Queries and outputs are [batch, heads, T, head_dim], keys and values [batch, kv_heads, S, head_dim], and the
log-sum-exp is [batch, heads, T] in at least float32. Autograd does not follow the log-sum-exp: see `blocks.py`.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .group import wide

aten = torch.ops.aten


class Kernel:
    def forward(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        """The output and its log-sum-exp."""
        raise NotImplementedError

    def backward(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool
    ) -> tuple[Tensor, ...]:
        """The gradients of q, k and v, given the output and log-sum-exp of a softmax that includes these keys."""
        raise NotImplementedError


class Cpu(Kernel):
    """Always in at least float32: on AVX-512 its bf16 backward pass is five times slower."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        return aten._scaled_dot_product_flash_attention_for_cpu(*map(wide, (q, k, v)), 0.0, causal)

    def backward(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool
    ) -> tuple[Tensor, ...]:
        inputs = map(wide, (grad, q, k, v, out))
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(*inputs, lse, 0.0, causal)


class Cudnn(Kernel):
    """The fastest from Hopper on. Its log-sum-exp has a trailing dimension of 1."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        out, lse = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, causal)[:2]
        return out, lse.view(q.shape[:3])

    def backward(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool
    ) -> tuple[Tensor, ...]:
        seed, lengths = _unused_seed(q), (q.shape[2], k.shape[2])
        return aten._scaled_dot_product_cudnn_attention_backward(
            grad, q, k, v, out, lse.contiguous()[..., None], seed, seed, None, None, None, *lengths, 0.0, causal
        )


class Flash(Kernel):
    def forward(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, causal)[:2]

    def backward(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool
    ) -> tuple[Tensor, ...]:
        seed, lengths = _unused_seed(q), (q.shape[2], k.shape[2])
        return aten._scaled_dot_product_flash_attention_backward(
            grad, q, k, v, out, lse.contiguous(), None, None, *lengths, 0.0, causal, seed, seed
        )


class Efficient(Kernel):
    """The one that takes float32 on a GPU. It has no grouped queries, and pads its log-sum-exp to 32 positions."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
        out, lse = aten._scaled_dot_product_efficient_attention(q, *self._repeat(q, k, v), None, True, 0.0, causal)[:2]
        return out, lse[..., : q.shape[2]]

    def backward(
        self, grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool
    ) -> tuple[Tensor, ...]:
        seed, wanted = _unused_seed(q), [True, True, True, False]
        lse = F.pad(lse, (0, -q.shape[2] % 32), value=torch.inf).contiguous()
        dq, dk, dv, _ = aten._scaled_dot_product_efficient_attention_backward(
            grad, q, *self._repeat(q, k, v), None, out, lse, seed, seed, 0.0, wanted, causal
        )
        return dq, *(each.unflatten(1, (k.shape[1], -1)).sum(2) for each in (dk, dv))

    @staticmethod
    def _repeat(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        return [each[:, :, None].expand(-1, -1, q.shape[1] // k.shape[1], -1, -1).flatten(1, 2) for each in (k, v)]


CPU, CUDNN, FLASH, EFFICIENT = Cpu(), Cudnn(), Flash(), Efficient()


def kernel_for(q: Tensor, k: Tensor) -> Kernel | None:
    """The fastest kernel that takes these inputs, if any does."""
    if q.device.type == "cpu":
        return CPU
    head_dim = q.shape[-1]
    if not q.is_cuda or q.dtype == torch.float64 or head_dim % 8:
        return None
    generation = torch.cuda.get_device_capability(q.device)[0]
    if q.dtype == torch.float32 or generation < 8 or head_dim > 128:
        return EFFICIENT
    # cuDNN builds a plan for every new shape, which generation would pay for at each token.
    return CUDNN if generation >= 9 and q.shape[2] == k.shape[2] >= 256 else FLASH


def _unused_seed(like: Tensor) -> Tensor:
    """The backward kernels want dropout's seed and offset even without dropout."""
    return like.new_empty((), dtype=torch.int64)
