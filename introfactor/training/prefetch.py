"""Batches made ahead of their step, and copied to the device without waiting for it."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

THREADS = 4


def prefetched(make: Callable[[int], Any], steps: range, device: torch.device) -> Iterator[Any]:
    """`make(step)` for each step, with its tensors on `device`."""
    if device.type == "cpu":
        # The cores are the device: a thread would only take them from the step.
        yield from map(make, steps)
        return

    def pinned(step: int) -> Any:
        with torch.cuda.device(device):
            return tree_map_only(Tensor, Tensor.pin_memory, make(step))

    with ThreadPoolExecutor(THREADS) as pool:
        ahead: deque[Future[Any]] = deque(pool.submit(pinned, step) for step in steps[: 2 * THREADS])
        for step in steps:
            batch = ahead.popleft().result()
            if step + 2 * THREADS in steps:
                ahead.append(pool.submit(pinned, step + 2 * THREADS))
            yield tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)
