"""The vocabulary-parallel head and its cross-entropy, which never holds all tokens' logits at once."""

from typing import Any

import torch
from torch import Tensor, nn

from .group import wide
from .split import Split, placement_of
from .tiles import LOGITS_AT_ONCE

IGNORED = -100
"""The target of a position that counts for nothing."""


class Head(nn.Module):
    def __init__(self, split: Split, weight: nn.Parameter) -> None:
        super().__init__()
        self.split, self.weight = split, weight
        index = placement_of(weight).index
        assert index is not None
        self.real_rows = len(index)

    def forward(self, hidden: Tensor, targets: Tensor | None = None) -> Tensor:
        """The summed cross-entropy of hidden [tokens, d] with targets [tokens]; without them, this rank's logits."""
        hidden = self.split.enter(hidden)
        if targets is None:
            return (hidden @ self.weight.T)[..., : self.real_rows]
        return _CrossEntropy.apply(hidden, self.weight, targets, self, torch.is_grad_enabled())

    def statistics(self, logits: Tensor, columns: Tensor) -> Tensor:
        """[2, tokens]: the log-sum-exp over this rank's words, and the target's logit if it is one of them."""
        picked = logits.gather(1, columns.clamp(0, logits.shape[1] - 1)[:, None])[:, 0]
        here = (columns >= 0) & (columns < self.real_rows)
        return torch.stack([self._real(logits).logsumexp(1), wide(picked) * here])

    def gradient(self, logits: Tensor, columns: Tensor, lse: Tensor, counted: Tensor) -> Tensor:
        """softmax − onehot, in the logits' type."""
        onehot = columns[:, None] == torch.arange(logits.shape[1], device=logits.device)
        probabilities = (self._real(logits) - lse.where(counted, torch.inf)[:, None]).exp()
        return probabilities.sub_(onehot.to(lse.dtype)).to(logits.dtype)

    def _real(self, logits: Tensor) -> Tensor:
        """Rows that only pad the vocabulary get no probability."""
        return wide(logits).masked_fill(torch.arange(logits.shape[1], device=logits.device) >= self.real_rows, -1e30)

    def fuse(self) -> None:
        for name in ("statistics", "gradient"):
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))


class _CrossEntropy(torch.autograd.Function):
    """Takes each tile's gradients in the forward pass, while its logits exist, so none is kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, head: Head, training: bool) -> Tensor:
        tiles = -(-len(hidden) * len(weight) // LOGITS_AT_ONCE.get(hidden.device.type, 2**24))
        losses, grad_hidden, grad_weight = [], [], None
        for h, target in zip(hidden.chunk(tiles), targets.chunk(tiles), strict=True):
            logits, columns, counted = h @ weight.T, target - head.split.rank * len(weight), target != IGNORED
            partial_lse, picked = head.split.stack(head.statistics(logits, columns)).unbind(1)
            lse = partial_lse.logsumexp(0)
            losses.append(((lse - picked.sum(0)) * counted).sum())
            if training:
                grad = head.gradient(logits, columns, lse, counted)
                grad_hidden.append(grad @ weight)
                grad_weight = wide(grad.T @ h) if grad_weight is None else grad_weight.add_(grad.T @ h)
        if training:
            ctx.save_for_backward(torch.cat(grad_hidden), grad_weight)
        return torch.stack(losses).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_hidden, grad_weight = ctx.saved_tensors
        dtype = grad_hidden.dtype
        return (wide(grad_hidden) * grad).to(dtype), (grad_weight * grad).to(dtype), None, None, None
