"""The matrix product of the ReFactor step and of ranking."""

import platform

import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def dot(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ.

    torch sends float32 products to MKL, which leaves AVX-512 unused on AMD's processors and is half as fast there as
    oneDNN. oneDNN's linear is private and has no gradient, and its set-up outweighs a small product.
    """
    plain = a.device.type != "cpu" or a.dtype != torch.float32 or a.requires_grad or b.requires_grad
    if plain or not _HAS_ONEDNN or a.numel() * len(b) < 2**24:
        return a @ b.T
    if not a.is_contiguous() and b.T.is_contiguous():
        # It would copy a transposed `a`, but reads a transposed `b` in place.
        return dot(b.contiguous(), a).T
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
