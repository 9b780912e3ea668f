"""Randomness without state: each draw is a function of a key and a global index, never of a rank or of earlier draws.

Any rank can therefore compute any part of a shuffle or of a tensor, and a resumed run needs only its step. Stored runs
rely on these functions, so their values must never change.
"""

from __future__ import annotations

import hashlib
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

_FEISTEL_ROUNDS = 6
# The constants of SplitMix64 (Steele, Lea and Flood 2014), as signed integers because torch has no unsigned arithmetic.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def stream(seed: int, *names: str | int) -> int:
    """The 63-bit key of one use of the seed, such as `stream(seed, "shuffle", epoch)`."""
    text = "/".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def permute(key: int, positions: np.ndarray, size: int) -> np.ndarray:
    """Where a random permutation of range(size) sends `positions`, in time and memory that do not depend on `size`."""
    # A Feistel network permutes a grid of rows × columns ≥ size. The few values that land past `size` go through again.
    bits = (size - 1).bit_length() // 2
    rows, mask = np.uint32(-(-size >> bits)), np.uint32((1 << bits) - 1)
    keys = [np.uint32(stream(key, turn) >> 31) for turn in range(_FEISTEL_ROUNDS)]

    def scramble(half: np.ndarray, turn: int) -> np.ndarray:
        half = (half ^ keys[turn]) * np.uint32(0x9E3779B1)
        return ((half ^ (half >> np.uint32(15))) * np.uint32(0x85EBCA6B)) >> np.uint32(8)

    def shuffle(values: np.ndarray) -> np.ndarray:
        row, column = (values >> bits).astype(np.uint32), values.astype(np.uint32) & mask
        for turn in range(0, _FEISTEL_ROUNDS, 2):
            row += scramble(column, turn)
            row -= row // rows * rows
            column = (column ^ scramble(row, turn + 1)) & mask
        return (row.astype(np.int64) << bits) | column

    values = shuffle(np.asarray(positions, np.int64).ravel())
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = shuffle(values[outside])
        outside = outside[values[outside] >= size]
    return values.reshape(np.shape(positions))


def uniform(key: int, index: Tensor) -> Tensor:
    """A float32 from the open interval (−1, 1) for each int64 of `index`, the same on every device."""
    state = (index * _GOLDEN).add_(key)
    for shift, multiplier in _MIXERS:
        state = state.bitwise_xor_((state >> shift).bitwise_and_((1 << 64 - shift) - 1)).mul_(multiplier)
    return state.bitwise_right_shift_(40).float().add_(0.5).mul_(2**-23)


def normal(key: int, index: Tensor) -> Tensor:
    """A float32 from N(0, 1) for each int64 of `index`."""
    return uniform(key, index).erfinv_().mul_(math.sqrt(2))
