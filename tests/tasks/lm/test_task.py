import math

import pytest
import torch

from introfactor.config import load_config
from introfactor.config.lm import LMTrain
from introfactor.launcher import join
from introfactor.tasks.lm.schedule import learning_rate
from introfactor.tasks.lm.task import LMTask
from tests.comparing import lines, tensors
from tests.tasks.lm.trained_runs import CONTEXT


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "cosine"}, {1: 0.1, 10: 1, 40: 0.775, 55: 0.55, 100: 0.1}),
        ({"schedule": "wsd"}, {5: 0.5, 11: 1, 80: 1, 90: 0.55, 100: 0.1}),
        ({"schedule": "wsd", "decay_fraction": 0}, {100: 1}),
        ({"schedule": "wsd", "final_rate_ratio": 0}, {95: 0.25, 100: 0}),
        ({"schedule": "constant"}, {2: 0.2, 100: 1}),
        ({"warmup_steps": 0}, {50: 0.55}),
        ({"warmup_steps": 100}, {100: 1}),
    ],
    ids=str,
)
def test_schedules(settings, rates):
    train = LMTrain(**{"learning_rate": 1, "warmup_steps": 10, **settings})
    assert {step: learning_rate(train, step, 100) for step in rates} == pytest.approx(rates)


@pytest.fixture
def task_with(tmp_path):
    (tmp_path / "text.txt").write_text(" ".join(map(str, range(300)))[:1000])
    fixed = [f"data.path={tmp_path / 'text.txt'}", "model.context=10", "train.batch_size=4"]
    with join() as world:
        yield lambda *overrides: LMTask(load_config("lm", [*fixed, *overrides]), world)


def test_both_kinds_of_attention_see_the_same_batches(task_with):
    ours, standard, reseeded = task_with(), task_with("model.attention=standard", "model.dim=64"), task_with("seed=1")
    for step in (1, 2, 100):
        torch.testing.assert_close(ours.batch(step), standard.batch(step), rtol=0, atol=0)
        assert not torch.equal(ours.batch(step)[0][0], reseeded.batch(step)[0][0])


def test_the_length_is_in_steps_or_tokens_or_epochs(task_with):
    assert task_with("train.steps=7", "train.tokens=401", "train.epochs=2").steps == 7
    assert task_with("train.steps=null", "train.tokens=401", "train.epochs=2").steps == 11
    assert task_with("train.steps=null", "train.epochs=2").steps == math.ceil(2 * 89 / 4)


def test_log_fields(runs):
    last, weights = lines(runs.root / "bytes")[-1], tensors(runs.root / "bytes")
    matrices = sum(w.numel() for name, w in weights.items() if name.endswith(".weight") and w.dim() == 2)
    per_token = 6 * (matrices - weights["embedding.weight"].numel()) + 2 * 6 * (6 * 32 * CONTEXT)
    assert (last["tokens"], last["flops"]) == (50 * 8 * CONTEXT, 50 * 8 * CONTEXT * per_token)
    assert last["tokens_per_second"] == pytest.approx(8 * CONTEXT / last["seconds"])
    assert last["flops_per_second"] == pytest.approx(last["tokens_per_second"] * per_token)
    assert last["learning_rate"] == pytest.approx(2e-3)
    assert last["peak_memory"] > 4 * matrices
    for layer in range(2):
        gate = weights[f"blocks.{layer}.attention.w"].sigmoid()
        expected = (gate - gate.mean()) / (gate.var(unbiased=False) + 1e-5).sqrt()
        assert last["lambda"][layer] == pytest.approx(expected.tolist(), abs=1e-5)
        assert last["alpha"][layer] == pytest.approx(weights[f"blocks.{layer}.attention.alpha"].item())
    assert not {"lambda", "alpha"} & lines(runs.root / "characters")[-1].keys()
