"""apex needs CUDA and a long build. These stand-ins have its signatures, and check only the choice and the call."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest
import torch
from torch.nn import functional as F

from introfactor.models.split import Split
from introfactor.parallel import apex

CPU, GPU = torch.device("cpu"), torch.device("cuda")


class FusedAdam:
    def __init__(self, params, lr=1e-3, bias_correction=True, betas=(0.9, 0.999), eps=1e-8, adam_w_mode=True):
        self.settings = lr, bias_correction, betas, eps, adam_w_mode


def fused_rms_norm_affine(input, weight, normalized_shape, eps=1e-6):
    return "apex", F.rms_norm(input, normalized_shape, weight, eps)


def install(monkeypatch, *extensions):
    for name in ("apex", "apex.optimizers", "apex.normalization", "apex.normalization.fused_layer_norm", *extensions):
        module = ModuleType(name)
        vars(module).update(__spec__=ModuleSpec(name, None), FusedAdam=FusedAdam)
        vars(module).update(fused_rms_norm_affine=fused_rms_norm_affine)
        monkeypatch.setitem(sys.modules, name, module)
    for name in {"amp_C", "fused_layer_norm_cuda"} - set(extensions):
        monkeypatch.setitem(sys.modules, name, None)


def chosen(device):
    split, x, weight = Split(), torch.full((2, 4), 1e-3), torch.nn.Parameter(torch.arange(4.0))
    apex.fuse_rms_norm(split, device)
    return (
        apex.adamw([{"params": [weight]}], 0.5, (0.8, 0.7), device),
        split.rms_norm(x, weight),
        Split().rms_norm(x, weight),
    )


def test_a_gpu_gets_apex_s_kernels_with_torch_s_settings(monkeypatch):
    install(monkeypatch, "amp_C", "fused_layer_norm_cuda")
    optimizer, (source, norm), expected = chosen(GPU)
    assert optimizer.settings == (0.5, True, (0.8, 0.7), 1e-8, True)
    assert source == "apex"
    assert torch.equal(norm, expected)


@pytest.mark.parametrize(("device", "extensions"), [(CPU, ["amp_C", "fused_layer_norm_cuda"]), (GPU, [])])
def test_host_memory_or_an_apex_without_extensions_gets_torch_s(monkeypatch, device, extensions):
    install(monkeypatch, *extensions)
    optimizer, norm, expected = chosen(device)
    assert isinstance(optimizer, torch.optim.AdamW)
    assert torch.equal(norm, expected)
