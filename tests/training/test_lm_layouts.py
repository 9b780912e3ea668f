"""Every layout of the language model computes the step of one process, and one process computes the definition."""

import pytest
import torch
from torch.nn import functional as F

from introfactor import load
from introfactor.config import load_config
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import Placement
from introfactor.tasks.preparation import prepare
from tests import oracles
from tests.comparing import assert_identical, assert_matches, lines, tensors
from tests.ranks import Runs
from tests.training import rank_cases

BASE = (
    "model.dim=32 model.context=16 train.batch_size=7 train.steps=10 train.warmup_steps=3 train.clip=0.7 "
    "train.log_every=1 train.precision=fp32 train.eval_tokens=500 train.compile=false"
)
TP, SP = "parallel.model_parallel_size=2", "parallel.model_parallel_size=2 parallel.sequence_parallel=true"
OFFLOAD, RECOMPUTE = "parallel.offload_optimizer=true", "train.activation_checkpointing=true"
MICRO, BF16 = "train.micro_batch_size=2", "train.precision=bf16"
ZERO = [f"parallel.zero_stage={stage}" for stage in range(4)]

MODELS = {
    "plain": "",
    "grouped and tied": "model.kv_heads=2 model.tie_embeddings=true model.paths=4",
    "standard, unclipped": "model.attention=standard train.clip=0",
    "longer": "train.steps=15",
}
LAYOUTS = [
    (1, "plain", MICRO),
    (1, "plain", f"{ZERO[0]} {MICRO}"),
    (1, "plain", f"{ZERO[3]} {OFFLOAD}"),
    (2, "plain", TP),
    (2, "plain", SP),
    *((2, "plain", stage) for stage in ZERO),
    (2, "plain", f"{ZERO[1]} {OFFLOAD} {MICRO}"),
    (2, "plain", RECOMPUTE),
    (2, "plain", "deepspeed.zero_optimization.reduce_bucket_size=1000 deepspeed.zero_optimization.stage=1"),
    (2, "grouped and tied", TP),
    (2, "standard, unclipped", f"{SP} {ZERO[0]}"),
    (2, "standard, unclipped", ZERO[3]),
    *((4, "plain", f"{TP} {stage}") for stage in ZERO),
    (4, "plain", f"{SP} {ZERO[2]} {MICRO} {OFFLOAD}"),
    (4, "grouped and tied", f"{SP} {ZERO[3]} {MICRO} {RECOMPUTE}"),
    (4, "plain", "parallel.model_parallel_size=4"),
]
BF16_LAYOUTS = [(1, BF16), (2, f"{BF16} {MICRO}"), (4, f"{BF16} {SP} {ZERO[2]} {MICRO}"), (4, f"{BF16} {TP} {ZERO[3]}")]
# The layout of the first five steps, then that of the next ten.
MOVES = [
    (TP, ""),
    (ZERO[1], ZERO[3]),
    (ZERO[3], SP),
    (ZERO[0], f"{ZERO[2]} {OFFLOAD}"),
    (f"{ZERO[3]} {OFFLOAD}", ZERO[0]),
]
RESUMES = [ZERO[1], f"{ZERO[3]} {MICRO}", f"{BF16} {MICRO}"]
SPLIT_DECODERS = [
    (50_257, False, {}),
    (30, True, {"kv_heads": 2, "tie_embeddings": True, "paths": 2}),
    (300, True, {"paths": 1}),
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("lm"), "lm-demo", BASE)
    for model, settings in MODELS.items():
        runs.add(1, (model,), settings)
    for ranks, model, layout in LAYOUTS:
        runs.add(ranks, (ranks, model, layout), f"{MODELS[model]} {layout}")
    for ranks, layout in BF16_LAYOUTS:
        runs.add(ranks, (ranks, layout), layout)
    for before, after in MOVES:
        runs.add(2, ("moved", before, after), f"train.steps=15 {before}", stop_at=5)
        runs.add(2, ("moved", before, after), f"train.steps=15 {after}")
    for layout in RESUMES:
        runs.add(2, ("unbroken", layout), layout)
        runs.add(2, ("resumed", layout), layout, stop_at=4)
        runs.add(2, ("resumed", layout), layout)
    runs.cases[2] |= {index: (rank_cases.split_decoder, *case) for index, case in enumerate(SPLIT_DECODERS)}
    runs.cases[2]["public"] = (rank_cases.split_public_layer,)
    runs.cases[4]["replicated"] = (rank_cases.replicated_parameters, f"{BASE} {SP} {BF16} {ZERO[2]}".split(), 50)
    return runs.launch()


def test_one_process_follows_the_definition(runs):
    folder, config = runs.finished(1, "plain"), load_config("lm-demo", BASE.split())
    saved, corpus = tensors(folder), prepare(config)
    weights = {name: torch.zeros_like(value) for name, value in saved.items() if "/" not in name}
    for name, weight in weights.items():
        start_lm_parameter(weight, name, Placement(weight.shape), config.seed)
        weights[name] = weight.double().requires_grad_()
    decays = {name: 0.1 * (weight.dim() == 2 and "norm" not in name) for name, weight in weights.items()}
    optimizer = torch.optim.AdamW(
        [{"params": [weights[name]], "weight_decay": decays[name]} for name in weights], betas=(0.9, 0.95)
    )
    for step, line in enumerate(lines(folder)):
        batch = torch.from_numpy(corpus.sequences(torch.arange(7).numpy() + 7 * step, 16, config.seed))
        loss = F.cross_entropy(oracles.decoder_logits(batch[:, :-1], weights, 4).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert line["grad_norm"] == pytest.approx(
            torch.nn.utils.clip_grad_norm_(weights.values(), 0.7).item(), rel=1e-4
        )
        for group in optimizer.param_groups:
            group["lr"] = line["learning_rate"]
        optimizer.step()
    assert step == 9 and max(line["grad_norm"] for line in lines(folder)) > 0.7
    assert max(oracles.relative_error(saved[name], weight) for name, weight in weights.items()) < 1e-3


@pytest.mark.parametrize(("ranks", "model", "layout"), LAYOUTS)
def test_a_layout_matches_one_process(runs, ranks, model, layout):
    folder, reference = runs.finished(ranks, ranks, model, layout), runs.finished(1, model)
    assert_matches(folder, reference)
    found, expected = (lines(each, "valid_loss")[-1] for each in (folder, reference))
    assert found["valid_loss"] == pytest.approx(expected["valid_loss"], abs=1e-5)
    assert found["valid_tokens"] == 500


@pytest.mark.parametrize(("ranks", "layout"), BF16_LAYOUTS)
def test_bf16_stays_near_fp32(runs, ranks, layout):
    found, expected = (lines(each) for each in (runs.finished(ranks, ranks, layout), runs.finished(1, "plain")))
    assert [line["loss"] for line in found] == pytest.approx([line["loss"] for line in expected], abs=0.01)
    assert [line["grad_norm"] for line in found] == pytest.approx([line["grad_norm"] for line in expected], rel=0.03)


@pytest.mark.parametrize(("before", "after"), MOVES)
def test_a_run_resumes_on_another_layout(runs, before, after):
    assert runs.results[2][("moved", before, after), 5] == [False, False]
    assert_matches(runs.finished(2, "moved", before, after), runs.finished(1, "longer"))


@pytest.mark.parametrize("layout", RESUMES[: 2 if torch.cuda.is_available() else 3])
def test_a_resume_on_the_same_layout_is_exact(runs, layout):
    assert_identical(runs.finished(2, "resumed", layout), runs.finished(2, "unbroken", layout))


def test_one_process_evaluates_a_run_of_any_layout(runs):
    split = runs.finished(4, *LAYOUTS[-2])
    assert load(split).evaluate("valid") == pytest.approx(
        load(runs.finished(1, "grouped and tied")).evaluate("valid"), rel=1e-5
    )


@pytest.mark.parametrize("case", [*range(len(SPLIT_DECODERS)), "public"])
def test_split_heads_give_the_float64_gradients(runs, case):
    assert max(runs.results[2][case]) < 1e-9


def test_replicated_parameters_stay_bit_identical(runs):
    first, *others = runs.results[4]["replicated"]
    assert first["blocks.0.attention.alpha"] != [1] and len(first) == 9
    assert others == [first] * 3
