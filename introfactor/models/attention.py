"""Introspective attention, and the standard attention that it is compared with.

q_i, k_i, v_i = rope(x Wq_i), rope(x Wk_i), x Wv_i                     per head, i = 1..P
a_i = softmax(q_i [k_1 … k_i]ᵀ / √head_dim + [M … M]) [v_1 … v_i]      one softmax over i·T keys
λ   = layer_norm(sigmoid(w))
out = RMSNorm_final( Σ_i λ_i · RMSNorm_i(a_i) + α·x ) Wo
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import attend
from .group import wide
from .split import NORM_EPS, Split

Rotation = tuple[Tensor, Tensor]
"""cos and sin, each [T, head_dim / 2]."""
Remember = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Stores new keys and values [batch, paths · kv_heads, T, head_dim], and returns those of all positions so far."""


def rotation(positions: Tensor, head_dim: int, base: float = 10_000) -> Rotation:
    """The rotary embedding's cos and sin in float64, each [*positions.shape, head_dim / 2]."""
    frequencies = base ** -(torch.arange(0, head_dim, 2, dtype=torch.float64, device=positions.device) / head_dim)
    angles = positions[..., None] * frequencies
    return angles.cos(), angles.sin()


def rope(x: Tensor, rel_pos: Rotation) -> Tensor:
    """Rotate channel j of x [batch, T, heads, head_dim] with channel j + head_dim / 2."""
    first, second = wide(x).chunk(2, dim=-1)
    cos, sin = (table[..., None, :].to(first.dtype) for table in rel_pos)
    return torch.cat([(first * cos - second * sin).to(x.dtype), (second * cos + first * sin).to(x.dtype)], dim=-1)


class Attention(nn.Module):
    """Standard attention, and the projections and paths that the introspective kind builds on.

    `qkv.weight` stacks Wq_1 … Wq_P, Wk_1 … Wk_P and Wv_1 … Wv_P, each as [outputs, d]. A rank holds its heads of each.
    """

    def __init__(self, split: Split, dim: int, heads: int, kv_heads: int, paths: int = 1) -> None:
        super().__init__()
        self.split, self.dim, self.paths, self.head_dim = split, dim, paths, dim // heads
        self.heads, self.kv_heads = heads // split.size, kv_heads // split.size
        self.qkv = split.column(dim, [dim] * paths + [kv_heads * self.head_dim] * 2 * paths, entered=True)
        self.out = split.row(dim, dim)

    def forward(
        self,
        x: Tensor,
        rel_pos: Rotation,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        remember: Remember | None = None,
    ) -> Tensor:
        """x and the result are [batch · T, d]."""
        return self.out(self.attend(self.qkv(self.split.enter(x)), rel_pos, attn_mask, is_causal, remember)[0])

    def attend(
        self, qkv: Tensor, rel_pos: Rotation, mask: Tensor | None, causal: bool, remember: Remember | None
    ) -> list[Tensor]:
        """a_1 … a_P, each [batch · T, this rank's channels]."""
        qkv = qkv.view(-1, rel_pos[0].shape[-2], self.paths * (self.heads + 2 * self.kv_heads), self.head_dim)
        q, k, v = qkv.split([self.paths * heads for heads in (self.heads, self.kv_heads, self.kv_heads)], dim=2)
        q, k = rope(q, rel_pos), rope(k, rel_pos)
        if remember:
            k, v = (each.transpose(1, 2) for each in remember(k.transpose(1, 2), v.transpose(1, 2)))
        queries, keys, values = ([path.transpose(1, 2) for path in each.chunk(self.paths, 2)] for each in (q, k, v))
        outputs = [attend(queries[i], keys[: i + 1], values[: i + 1], mask, causal) for i in range(self.paths)]
        return [a.transpose(1, 2).reshape(-1, self.heads * self.head_dim) for a in outputs]

    def fuse(self) -> None:
        """Compile what lies between the linears."""
        self.attend = torch.compile(self.attend, dynamic=False)  # type: ignore[method-assign]


class Introspective(Attention):
    def __init__(self, split: Split, dim: int, heads: int, kv_heads: int, paths: int) -> None:
        super().__init__(split, dim, heads, kv_heads, paths)
        self.path_norms = split.channel_parameter(paths, dim)
        self.final_norm = split.channel_parameter(dim)
        self.w = split.replicated_parameter(paths)
        self.alpha = split.replicated_parameter(1)

    def forward(
        self,
        x: Tensor,
        rel_pos: Rotation,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
        remember: Remember | None = None,
    ) -> Tensor:
        """x and the result are [batch · T, d]."""
        split = self.split
        x = split.enter(x)
        outputs, squares = self.measure(self.qkv(x), rel_pos, attn_mask, is_causal, remember)
        mixing = split.shared(wide(torch.cat([self.w, self.alpha])))
        own_channels = x.chunk(split.size, dim=-1)[split.rank]
        # A copy. Compiled code takes a parameter's alignment from the first block, and ZeRO packs them unaligned.
        norms = torch.cat([self.path_norms, self.final_norm[None]])
        mixed, squares = self.mix(outputs, split.total(squares), own_channels, mixing, norms)
        # The final norm's factor is one number a token, so it can wait until Wo has summed over the ranks.
        return self.scale(self.out(mixed), split.leave(squares))

    def measure(
        self, qkv: Tensor, rel_pos: Rotation, mask: Tensor | None, causal: bool, remember: Remember | None
    ) -> tuple[list[Tensor], Tensor]:
        """a_1 … a_P, and their sums of squares [P, tokens, 1] over this rank's channels."""
        outputs = self.attend(qkv, rel_pos, mask, causal, remember)
        return outputs, torch.stack([_squares(a) for a in outputs])

    def mix(
        self, outputs: list[Tensor], squares: Tensor, x: Tensor, mixing: Tensor, norms: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Σ λ_i · RMSNorm_i(a_i) + α·x times the final norm's weight, and its sum of squares before that weight."""
        w, alpha, path_norms, final_norm = mixing[:-1], mixing[-1:], norms[:-1], norms[-1]
        weights = path_weights(w)[:, None] * path_norms
        mixed = alpha * x
        for a, weight, factor in zip(outputs, weights, self._inverse_rms(squares), strict=True):
            mixed = torch.addcmul(mixed, a * factor, weight)
        return (mixed * final_norm).to(x.dtype), _squares(mixed)

    def scale(self, y: Tensor, squares: Tensor) -> Tensor:
        return (y * self._inverse_rms(squares)).to(y.dtype)

    def _inverse_rms(self, squares: Tensor) -> Tensor:
        return (squares / self.dim + NORM_EPS).rsqrt()

    def fuse(self) -> None:
        for name in ("measure", "mix", "scale"):
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))


def path_weights(w: Tensor) -> Tensor:
    """λ. The layer norm of one number is always 0, so a lone path gets 1; it still uses `w`, as ZeRO needs."""
    return F.layer_norm(wide(w).sigmoid(), w.shape) if len(w) > 1 else 1 + 0 * wide(w)


def _squares(x: Tensor) -> Tensor:
    return wide(x).square().sum(-1, keepdim=True)
