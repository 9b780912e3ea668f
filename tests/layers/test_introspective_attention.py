import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from introfactor import IntrospectiveAttention
from tests import oracles

ALONE = SimpleNamespace(model_parallel_size=1)
BATCH, LENGTH, DIM, HEADS = 2, 9, 24, 3


def random_layer(paths=3):
    layer = IntrospectiveAttention(ALONE, DIM, HEADS, paths).double()
    for name, parameter in layer.named_parameters():
        if not name.endswith(".weight"):
            parameter.data.normal_()
    return layer


def masks(kind):
    """The layer's mask and is_causal, and the additive mask that they mean."""
    causal = oracles.causal_mask(LENGTH)
    allowed = (torch.rand(BATCH, LENGTH, LENGTH) < 0.6) | torch.eye(LENGTH, dtype=torch.bool)
    hidden = torch.zeros(allowed.shape).double().masked_fill(~allowed, -math.inf)[:, None]
    bias = torch.randn(BATCH, HEADS, LENGTH, LENGTH).double()
    return {
        "none": (None, False, torch.zeros_like(causal)),
        "causal": (None, True, causal),
        "additive": (causal, False, causal),
        "bool": (allowed, False, hidden),
        "bool and causal": (allowed, True, hidden + causal),
        "bias and causal": (bias, True, bias + causal),
    }[kind]


@pytest.mark.parametrize("paths", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", ["none", "causal", "additive", "bool", "bool and causal", "bias and causal"])
def test_output_and_every_gradient_equal_the_dense_formula(paths, kind):
    layer, rel_pos = random_layer(paths), oracles.angles(LENGTH, DIM // HEADS)
    x = torch.randn(BATCH, LENGTH, DIM, dtype=torch.float64, requires_grad=True)
    mask, is_causal, meaning = masks(kind)
    output = layer(x, rel_pos, mask, is_causal)
    expected = oracles.attention(x, dict(layer.named_parameters()), HEADS, rel_pos, meaning)
    torch.testing.assert_close(output, expected, rtol=0, atol=1e-12)
    inputs, direction = [x, *layer.parameters()], torch.randn_like(x)
    gradients = torch.autograd.grad(output, inputs, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, direction), rtol=0, atol=1e-10)


def test_no_output_depends_on_a_later_token():
    x = torch.randn(1, LENGTH, DIM, dtype=torch.float64, requires_grad=True)
    output = random_layer()(x, oracles.angles(LENGTH, DIM // HEADS), is_causal=True)
    for position in range(LENGTH):
        influence = torch.autograd.grad(output[0, position].sum(), x, retain_graph=True)[0][0].norm(dim=1)
        assert (influence[: position + 1] > 0).all()
        assert (influence[position + 1 :] == 0).all()


def test_a_path_sees_the_keys_of_earlier_paths_only():
    layer = random_layer()
    qkv = torch.randn(LENGTH, 9 * DIM, dtype=torch.float64, requires_grad=True)
    outputs = layer.attend(qkv, oracles.angles(LENGTH, DIM // HEADS), None, True, None)
    for path, output in enumerate(outputs):
        keys = torch.autograd.grad(output.sum(), qkv, retain_graph=True)[0].chunk(9, dim=1)[3:6]
        assert [bool(key.any()) for key in keys] == [block <= path for block in range(3)]


def test_starting_values():
    layer = IntrospectiveAttention(ALONE, 256, 4)
    assert layer.w.tolist() == [-1, -0.5, 1]
    assert layer.alpha.item() == 1
    assert (layer.path_norms == 1).all() and (layer.final_norm == 1).all()
    for weight in (layer.qkv.weight, layer.out.weight):
        assert weight.abs().max() < 1 / 16
        assert weight.std().item() == pytest.approx(1 / 16 / math.sqrt(3), rel=0.01)
    assert not torch.equal(layer.out.weight, IntrospectiveAttention(ALONE, 256, 4).out.weight)


def test_autocast_stays_near_the_formula():
    layer, rel_pos = random_layer(), oracles.angles(LENGTH, DIM // HEADS)
    x = torch.randn(BATCH, LENGTH, DIM, dtype=torch.float64)
    expected = layer(x, rel_pos, is_causal=True)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer.float()(x.float(), rel_pos, is_causal=True)
    output.sum().backward()
    assert oracles.relative_error(output, expected) < 0.03


@pytest.mark.parametrize(
    ("size", "dim", "heads", "message"),
    [(1, 10, 2, "even size"), (2, 24, 3, "must divide"), (2, 24, 4, "init_process_group"), (1, 24, 0, "positive")],
)
def test_impossible_sizes_are_refused(size, dim, heads, message):
    with pytest.raises(ValueError, match=message):
        IntrospectiveAttention(SimpleNamespace(model_parallel_size=size), dim, heads)


def test_tables_of_another_length_are_refused():
    with pytest.raises(ValueError, match="rel_pos"):
        random_layer()(torch.randn(BATCH, LENGTH, DIM).double(), oracles.angles(2 * LENGTH, DIM // HEADS))


def test_the_layers_import_neither_deepspeed_nor_megatron():
    script = """
import sys, introfactor
introfactor.IntrospectiveAttention(None, 8, 2), introfactor.ReFactorConv(3, 2, 4)
print([name for name in ("deepspeed", "megatron") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
