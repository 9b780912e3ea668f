import pytest
import torch
from torch.nn import functional as F

from introfactor.config.lm import LMModel
from introfactor.models import flash, head
from introfactor.models.blocks import attend
from introfactor.models.decoder import Decoder
from introfactor.models.tiles import SHORT_SEQUENCE
from introfactor.tasks.lm import plan
from introfactor.tasks.lm.task import architecture
from tests import oracles

WORDS = 70
VARIANTS = [{}, {"attention": "standard"}, {"kv_heads": 2}, {"tie_embeddings": True}, {"paths": 1}]


def random_decoder(settings, recompute=False):
    model = Decoder(architecture(settings, WORDS), recompute=recompute)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(std=settings.dim**-0.5 if parameter.dim() == 2 and "norm" not in name else 1)
    return model


def oracle_loss(model, tokens, targets):
    """The loss and the parameters, in float64 and without the vocabulary's padding."""
    weights = {name: value.detach().double() for name, value in model.named_parameters()}
    weights |= {name: weights[name][:WORDS] for name in ("embedding.weight", "head.weight") if name in weights}
    logits = oracles.decoder_logits(
        tokens, {name: w.requires_grad_() for name, w in weights.items()}, model.shape.heads
    )
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    loss.backward()
    return loss, logits, weights


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_loss_logits_and_gradients_equal_the_definition(variant, recompute, monkeypatch):
    monkeypatch.setitem(head.LOGITS_AT_ONCE, "cpu", 1000)
    settings = LMModel(dim=16, layers=2, heads=4, **variant)
    model = random_decoder(settings, recompute).double()
    tokens, targets = torch.randint(WORDS, (2, 3, 10))
    targets[0, 2:] = head.IGNORED
    loss = model(tokens, targets)
    loss.backward()
    expected, logits, weights = oracle_loss(model, tokens, targets)
    torch.testing.assert_close((loss, model(tokens)), (expected, logits), rtol=0, atol=1e-10)
    for name, parameter in model.named_parameters():
        rows = len(weights[name])
        torch.testing.assert_close(parameter.grad[:rows], weights[name].grad, rtol=0, atol=1e-9, msg=name)
        assert not parameter.grad[rows:].any()
    assert sum(weight.numel() for weight in weights.values()) == plan.parameters(settings, WORDS)


def attention_error(device, dtype, length, head_dim, kv_heads, causal):
    """Of path 3's output and of its gradients, against the dense formula in float64."""
    given = [
        torch.randn(2, length, heads, head_dim, device=device, dtype=dtype).transpose(1, 2).requires_grad_()
        for heads in [4, *[kv_heads] * 6]
    ]
    exact = [each.detach().double().requires_grad_() for each in given]
    mask = oracles.causal_mask(length) if causal else torch.zeros(length, length).double()
    output = attend(given[0], given[1:4], given[4:], causal=causal)
    expected = oracles.path_outputs(exact[:1] * 3, exact[1:4], exact[4:], mask.to(device))[2]
    direction = torch.randn(output.shape, device=device, dtype=dtype)
    results = output, *torch.autograd.grad(output, given, direction)
    references = expected, *torch.autograd.grad(expected, exact, direction.double())
    return max(map(oracles.relative_error, results, references))


@pytest.mark.parametrize("length", [2, 32, 33, 200, SHORT_SEQUENCE + 1])
@pytest.mark.parametrize(("dtype", "kv_heads", "tolerance"), [(torch.float64, 4, 1e-13), (torch.bfloat16, 2, 0.01)])
def test_short_and_long_sequences_on_a_cpu_equal_the_dense_formula(length, dtype, kv_heads, tolerance):
    assert attention_error("cpu", dtype, length, 8, kv_heads, causal=True) < tolerance


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "length", "head_dim", "kernel", "tolerance"),
    [
        (torch.bfloat16, 512, 128, flash.CUDNN, 0.01),
        (torch.bfloat16, 301, 64, flash.CUDNN, 0.01),
        (torch.float16, 256, 64, flash.CUDNN, 0.002),
        (torch.bfloat16, 77, 32, flash.FLASH, 0.01),
        (torch.bfloat16, 77, 256, flash.EFFICIENT, 0.01),
        (torch.float32, 77, 32, flash.EFFICIENT, 1e-5),
        (torch.float32, 77, 6, None, 1e-5),
        (torch.float64, 77, 32, None, 1e-12),
    ],
)
@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize("causal", [True, False])
def test_each_gpu_kernel_equals_the_dense_formula(dtype, length, head_dim, kernel, tolerance, kv_heads, causal):
    q = torch.empty(2, 4, length, head_dim, device="cuda", dtype=dtype)
    if torch.cuda.get_device_capability()[0] >= 9:
        assert flash.kernel_for(q, q) is kernel
    assert attention_error("cuda", dtype, length, head_dim, kv_heads, causal) < tolerance


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("variant", [{}, {"kv_heads": 2, "paths": 2}], ids=str)
def test_the_compiled_bf16_model_stays_near_the_definition(device, variant):
    model = random_decoder(LMModel(dim=256, layers=2, heads=4, **variant)).to(device, torch.bfloat16)
    model.fuse()
    tokens, targets = torch.randint(WORDS, (2, 2, 256), device=device)
    loss = model(tokens, targets)
    loss.backward()
    expected, _, weights = oracle_loss(model, tokens, targets)
    assert loss.item() == pytest.approx(expected.item(), rel=2e-3)
    for name, parameter in model.named_parameters():
        if parameter.numel() > 3:
            assert oracles.relative_error(parameter.grad[: len(weights[name])], weights[name].grad) < 0.06, name
