"""A step as one CUDA graph, so that a small one is not lost in the launches of its hundred kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

Step = Callable[[Any, Tensor], tuple[Tensor, Tensor]]


class Replayed:
    """The batches must all have one shape, and the relations stay at one address. Each call overwrites the results
    of the one before."""

    def __init__(self, step: Step) -> None:
        self._step, self._warm = step, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any, relations: Tensor) -> tuple[Tensor, Tensor]:
        if not self._warm:
            # Kernels are compiled on first use, which cannot be recorded.
            self._warm = True
            return self._step(batch, relations)
        inputs = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]
        if self._graph is None:
            self._graph, self._inputs = torch.cuda.CUDAGraph(), inputs
            # Other threads pin the next batches meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._results = self._step(batch, relations)
        else:
            torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._results
