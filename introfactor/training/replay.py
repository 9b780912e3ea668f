"""The engine's step as one CUDA graph, so that a small one is not lost in the launches of its hundred kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


class Replayed:
    """For batches of one shape and a constant learning rate. Each call overwrites the result of the one before."""

    def __init__(self, step: Callable[[Any, float], Tensor]) -> None:
        self._step, self._warm, self._stream = step, False, torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any, learning_rate: float) -> Tensor:
        if not self._warm:
            return self._warm_up(batch, learning_rate)
        inputs = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]
        if self._graph is None:
            self._graph, self._inputs = torch.cuda.CUDAGraph(), inputs
            # Other threads pin the next batches meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._step(batch, learning_rate)
        else:
            torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._result

    def _warm_up(self, batch: Any, learning_rate: float) -> Tensor:
        """Kernels are compiled on first use, which cannot be recorded. Autograd remembers the stream that it ran on."""
        self._warm = True
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = self._step(batch, learning_rate)
        torch.cuda.synchronize()
        return result
