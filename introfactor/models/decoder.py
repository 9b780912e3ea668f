"""The pre-norm decoder: embedding, blocks of attention and SwiGLU, RMSNorm and a head."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from .attention import Attention, Introspective, Remember, Rotation, rotation
from .head import Head
from .split import Split


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    dim: int
    layers: int
    heads: int
    kv_heads: int
    ffn_dim: int
    attention: str = "introspective"
    paths: int = 3
    rope_base: float = 10_000
    tie_embeddings: bool = False


class RMSNorm(nn.Module):
    def __init__(self, split: Split, dim: int) -> None:
        super().__init__()
        self.split, self.weight = split, split.replicated_parameter(dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.split.rms_norm(x, self.weight)


class SwiGLU(nn.Module):
    def __init__(self, split: Split, dim: int, ffn_dim: int) -> None:
        super().__init__()
        self.gate_up = split.column(dim, [ffn_dim, ffn_dim])
        self.down = split.row(ffn_dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activate(self.gate_up(x)))

    def activate(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, dim=-1)
        return F.silu(gate) * up

    def fuse(self) -> None:
        self.activate = torch.compile(self.activate, dynamic=False)  # type: ignore[method-assign]


class Block(nn.Module):
    def __init__(self, split: Split, shape: Architecture) -> None:
        super().__init__()
        sizes = shape.dim, shape.heads, shape.kv_heads
        standard = shape.attention == "standard"
        self.attention_norm = RMSNorm(split, shape.dim)
        self.attention = Attention(split, *sizes) if standard else Introspective(split, *sizes, shape.paths)
        self.feed_forward_norm = RMSNorm(split, shape.dim)
        self.feed_forward = SwiGLU(split, shape.dim, shape.ffn_dim)

    def forward(self, x: Tensor, rel_pos: Rotation, mask: Tensor | None, remember: Remember | None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), rel_pos, mask, True, remember)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Decoder(nn.Module):
    """Its parameters start empty: fill them from `initial.py` or from a checkpoint."""

    def __init__(self, shape: Architecture, split: Split | None = None, recompute: bool = False) -> None:
        super().__init__()
        split = split or Split()
        self.shape, self.recompute = shape, recompute
        self.embedding = split.embedding(shape.vocab_size, shape.dim)
        self.blocks = nn.ModuleList(Block(split, shape) for _ in range(shape.layers))
        self.norm = RMSNorm(split, shape.dim)
        if shape.tie_embeddings:
            self.head = Head(split, self.embedding.get_parameter("weight"))
        else:
            self.head = Head(split, split.vocabulary_parameter(shape.vocab_size, shape.dim))

    def forward(self, tokens: Tensor, targets: Tensor | None = None) -> Tensor:
        """For tokens and targets [batch, T], the summed cross-entropy; without targets, logits [batch, T, words]."""
        hidden = self.hidden_states(tokens)
        return self.head(hidden).unflatten(0, tokens.shape) if targets is None else self.head(hidden, targets.flatten())

    def hidden_states(
        self,
        tokens: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        caches: Sequence[Remember] | None = None,
    ) -> Tensor:
        """What the head reads, [batch · T, d].

        `positions` is [T] or [batch, T], `mask` applies besides the causal one, and `caches` has one entry a block.
        """
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.embedding(tokens.flatten())
        cos, sin = rotation(positions, self.shape.dim // self.shape.heads, self.shape.rope_base)
        dtype = torch.promote_types(x.dtype, torch.float32)
        rel_pos = cos.to(dtype), sin.to(dtype)
        for layer, block in enumerate(self.blocks):
            remember = caches[layer] if caches else None
            if self.recompute and torch.is_grad_enabled():
                # The reentrant kind, because ZeRO-3 has emptied the weights that the other kind checks for changes.
                x = checkpoint(block, x, rel_pos, mask, remember, use_reentrant=True, preserve_rng_state=False)
            else:
                x = block(x, rel_pos, mask, remember)
        return self.norm(x)

    def fuse(self) -> None:
        """Compile what lies between the linears.

        The linears stay outside, where Megatron's collectives and ZeRO-3's hooks would only break the graphs.
        """
        for module in self.modules():
            if isinstance(module, Attention | SwiGLU | Head):
                module.fuse()
