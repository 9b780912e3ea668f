"""The order of batches on their way to a device. The meta device stands in for a GPU."""

import threading
from contextlib import nullcontext

import pytest
import torch

from introfactor.training import prefetch


@pytest.mark.parametrize("count", [0, 1, 2, 11])
@pytest.mark.parametrize("size", [4, prefetch.SMALL_BYTES])
def test_each_batch_comes_once_and_in_order_and_only_large_ones_use_threads(count, size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    made, steps = {}, range(5, 5 + count)

    def make(step):
        made[step] = threading.current_thread()
        return [(step, torch.zeros(size, dtype=torch.uint8))]

    batches = list(prefetch.prefetched(make, steps, torch.device("meta")))
    assert [(step, tensor.is_meta) for [(step, tensor)] in batches] == [(step, True) for step in steps]
    assert sorted(made) == list(steps)
    inline = sorted(step for step in made if made[step] is threading.current_thread())
    assert inline == list(steps if size == 4 else steps[:1])
