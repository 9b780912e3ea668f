"""Starting values. Each element depends on the seed, its tensor's name and its place in the whole tensor, so a rank
computes its own part and nothing else, and every layout starts the same."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import seeded
from .split import Placement

EMBEDDING_STD = 0.02
STATE_STD = 1e-3
"""Of the ReFactor GNN's node states and relations."""

_ELEMENTS_AT_ONCE = {"cpu": 2**17, "cuda": 2**24}


def fill(out: Tensor, draw: Callable[[int, Tensor], Tensor], key: int, scale: float, placement: Placement) -> None:
    """Set a rank's part of a matrix to `scale · draw`, and leave any padding alone."""
    rows, columns = placement.shape
    strides = (columns, 1) if placement.dim == 0 else (1, columns)
    out = out.movedim(placement.dim, 0)
    across = torch.arange(out.shape[1], device=out.device) * strides[1]
    index = range(rows) if placement.index is None else placement.index
    step = max(1, _ELEMENTS_AT_ONCE.get(out.device.type, 2**17) // len(across))
    for start in range(0, len(index), step):
        along = torch.tensor(index[start : start + step], dtype=torch.int64, device=out.device) * strides[0]
        out[start : start + len(along)] = draw(key, along[:, None] + across).mul_(scale)


def start_lm_parameter(out: Tensor, name: str, placement: Placement, seed: int) -> None:
    """Fill `out`, which holds zeros, with this rank's part of the language model's parameter `name`."""
    key, kind = seeded.stream(seed, name), name.rpartition(".")[2]
    if kind == "w":
        # Normalised λ sums to zero, so an evenly spaced w would start the middle path at 0.
        out.copy_(2 * torch.linspace(0, 1, len(out)) ** 2 - 1)
    elif kind != "weight" or out.dim() == 1:
        out.fill_(1)
    elif name == "embedding.weight":
        fill(out, seeded.normal, key, EMBEDDING_STD, placement)
    else:
        # kaiming_uniform_(a=√5)
        fill(out, seeded.uniform, key, 1 / math.sqrt(placement.shape[1]), placement)
