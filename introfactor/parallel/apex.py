"""NVIDIA apex's FusedAdam and FusedRMSNorm where they are installed and apply, and torch's fused ones otherwise.

`import apex` proves nothing: PyPI's package of that name is a web toolkit, and NVIDIA's can be installed without its
CUDA extensions. So the extensions themselves are looked for.
"""

from importlib.util import find_spec
from typing import Any

import torch

from introfactor.models.split import Split


def adamw(
    groups: list[dict[str, Any]], rate: float, betas: tuple[float, float], device: torch.device
) -> torch.optim.Optimizer:
    """AdamW whose state will be on `device`. Both kinds name their state alike, so either resumes the other's run."""
    if not _applies("amp_C", device):
        return torch.optim.AdamW(groups, rate, betas, fused=True)
    from apex.optimizers import FusedAdam

    return FusedAdam(groups, rate, betas=betas, adam_w_mode=True)


def fuse_rms_norm(split: Split, device: torch.device) -> None:
    """Give apex's kernel to the norms between blocks. Those inside attention span ranks, and cannot use it."""
    if _applies("fused_layer_norm_cuda", device):
        from apex.normalization.fused_layer_norm import fused_rms_norm_affine

        split.norm_kernel = lambda x, shape, weight, eps: fused_rms_norm_affine(x, weight, shape, eps)


def _applies(extension: str, device: torch.device) -> bool:
    return device.type == "cuda" and find_spec(extension) is not None
