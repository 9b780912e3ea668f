"""Batches made ahead of their step, and copied to the device without waiting for it."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

THREADS, AHEAD = 2, 4
SMALL_BYTES = 2**18
"""A smaller batch is made while the GPU works off its queue, in less time than threads spend passing Python's lock."""


def prefetched(make: Callable[[int], Any], steps: range, device: torch.device) -> Iterator[Any]:
    """`make(step)` for each step, with its tensors on `device`."""
    if device.type == "cpu" or not steps:
        # The cores are the device: a thread would only take them from the step.
        yield from map(make, steps)
        return

    def pinned(step: int) -> Any:
        with torch.cuda.device(device):
            return tree_map_only(Tensor, Tensor.pin_memory, make(step))

    def sent(batch: Any) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)

    yield sent(first := pinned(steps[0]))
    small = sum(leaf.nbytes for leaf in tree_leaves(first) if isinstance(leaf, Tensor)) < SMALL_BYTES
    yield from map(sent, map(pinned, steps[1:]) if small else _in_threads(pinned, steps[1:]))


def _in_threads(make: Callable[[int], Any], steps: range) -> Iterator[Any]:
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[Any]] = deque(pool.submit(make, step) for step in steps[:AHEAD])
        for step in steps:
            if step + AHEAD in steps:
                ahead.append(pool.submit(make, step + AHEAD))
            yield ahead.popleft().result()
