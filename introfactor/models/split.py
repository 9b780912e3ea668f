"""The linears and reductions that the language model is built from, and where each parameter lies in the whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .group import Group

NORM_EPS = 1e-5


@dataclass(frozen=True)
class Placement:
    """A rank's part of a tensor of `shape`: its i-th slice along `dim` is the whole's slice `index[i]`.

    `index` ascends, and None means all of it. Slices past the end of `index` are padding.
    """

    shape: tuple[int, ...]
    dim: int = 0
    index: np.ndarray | None = None


def placement_of(parameter: Tensor) -> Placement:
    placement: Placement = parameter.placement  # type: ignore[attr-defined]
    return placement


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Starting values come from `initial.py` or from a checkpoint."""


class _Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Starting values come from `initial.py` or from a checkpoint."""


class Split(Group):
    """No split at all: plain torch. `parallel/megatron.py` overrides this for tensor parallelism.

    Between blocks, activations are [tokens, d]: alike on all ranks, or under sequence parallelism a rank's share of
    the tokens. Inside a block a rank has all tokens, and its share of the channels.
    """

    norm_kernel: Callable[..., Tensor] = staticmethod(F.rms_norm)

    def enter(self, x: Tensor) -> Tensor:
        """All tokens of an activation from between blocks. Its gradient is summed over the ranks."""
        return x

    def leave(self, x: Tensor) -> Tensor:
        """The sum of the ranks' partial results [tokens, ...], laid out as between blocks."""
        return x

    def shared(self, parameter: Tensor) -> Tensor:
        """A replicated parameter that is used inside a block, where a rank sees only part of its gradient."""
        return parameter

    def rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """RMSNorm of an activation between blocks."""
        return self.norm_kernel(x, weight.shape, weight, NORM_EPS)

    def column(self, features: int, sections: Sequence[int], entered: bool = False) -> nn.Module:
        """A linear to several outputs side by side; a rank computes its share of each. It calls `enter` itself,
        unless its input is `entered` already."""
        linear = self._column(features, sum(sections), entered)
        starts = np.cumsum([0, *sections])
        index = np.concatenate([start + self._share(size) for start, size in zip(starts, sections, strict=False)])
        self._place(linear.get_parameter("weight"), Placement((sum(sections), features), 0, index))
        return linear

    def row(self, features: int, outputs: int) -> nn.Module:
        """A linear from this rank's share of `features`. It calls `leave` itself."""
        linear = self._row(features, outputs)
        self._place(linear.get_parameter("weight"), Placement((outputs, features), 1, self._share(features)))
        return linear

    def embedding(self, vocab_size: int, dim: int) -> nn.Module:
        """An embedding of [tokens] ids, of which a rank holds a share of the rows. It calls `leave` itself."""
        rows, placement = self._vocabulary(vocab_size, dim)
        embedding = self._embedding(rows * self.size, dim)
        self._place(embedding.get_parameter("weight"), placement)
        return embedding

    def vocabulary_parameter(self, vocab_size: int, dim: int) -> nn.Parameter:
        """A matrix that is split as `embedding` is."""
        rows, placement = self._vocabulary(vocab_size, dim)
        return self._place(nn.Parameter(torch.empty(rows, dim)), placement)

    def channel_parameter(self, *shape: int) -> nn.Parameter:
        """A parameter of which a rank holds its share of the last dimension."""
        parameter = nn.Parameter(torch.empty(*shape[:-1], shape[-1] // self.size))
        return self._place(parameter, Placement(shape, len(shape) - 1, self._share(shape[-1])))

    def replicated_parameter(self, *shape: int) -> nn.Parameter:
        return self._place(nn.Parameter(torch.empty(shape)), Placement(shape))

    def _share(self, size: int) -> np.ndarray:
        return np.arange(size).reshape(self.size, -1)[self.rank]

    def _vocabulary(self, vocab_size: int, dim: int) -> tuple[int, Placement]:
        # Matrix products are several times slower on a GPU unless their sizes are aligned.
        rows = -(-vocab_size // (64 * self.size)) * 64
        index = self._share(rows * self.size)
        return rows, Placement((vocab_size, dim), 0, index[index < vocab_size])

    def _place(self, parameter: nn.Parameter, placement: Placement) -> nn.Parameter:
        parameter.placement = placement  # type: ignore[attr-defined]
        return parameter

    def _column(self, features: int, outputs: int, entered: bool) -> nn.Module:
        return _Linear(features, outputs, bias=False)

    def _row(self, features: int, outputs: int) -> nn.Module:
        return _Linear(features, outputs, bias=False)

    def _embedding(self, rows: int, dim: int) -> nn.Module:
        return _Embedding(rows, dim)
