"""Every layout of the ReFactor GNN computes the step of one process, and one process computes the definition."""

import numpy as np
import pytest
import torch

from introfactor import load, seeded
from introfactor.data import Graph
from introfactor.runs import Run
from introfactor.tasks.kg.batches import Schedule
from tests import oracles
from tests.comparing import assert_identical, assert_matches, lines, tensors
from tests.ranks import Runs
from tests.training import rank_cases

BASE = (
    "data.path=demo:genealogy:101 model.dim=16 model.n3=0.02 model.step_size=0.1 model.relation_prediction=0 "
    "model.negatives=all train.learning_rate=0.1 train.batch_size=301 train.steps=10 "
    "train.log_every=1 train.precision=fp32"
)
METIS, SAMPLED = "parallel.partition=metis", "model.negatives=24"
MODELS = {
    "all": "",
    "sampled": SAMPLED,
    "decay": f"{SAMPLED} train.decay_fraction=0.8",
    "resets": "model.layers=1 model.score=distmult model.relation_prediction=0.5 train.batch_size=600",
    "unrolled": "model.gradient=unrolled",
    "unrolled, SGD": "model.gradient=unrolled model.optimizer=sgd",
    "tiny": "data.path={root}/tiny.tsv",
    "tiny, sampled": "data.path={root}/tiny.tsv model.negatives=1",
    "longer": "train.steps=15",
}
LAYOUTS = [
    (1, "all", "train.micro_batch_size=50"),
    (1, "all", "model.negatives=101"),
    (1, "all", "cache.device=cpu"),
    (1, "sampled", "cache.device=cpu"),
    *((ranks, model, "") for ranks in (2, 3) for model in ("all", "sampled")),
    *((ranks, "sampled", METIS) for ranks in (2, 3)),
    (2, "decay", ""),
    (2, "resets", METIS),
    (2, "unrolled", "train.micro_batch_size=100"),
    (2, "unrolled, SGD", "train.micro_batch_size=100"),
    (3, "all", f"{METIS} train.micro_batch_size=50 cache.device=cpu"),
    (3, "tiny", ""),
    (3, "tiny, sampled", METIS),
]
RESUMED = [("resets", METIS), ("decay", "")]
# Entities, edges, negatives and the model's settings.
STEPS = [
    (23, 40, None, {}),
    (23, 40, None, {"score": "distmult", "optimizer": "sgd", "relation_prediction": 0.3}),
    (23, 40, None, {"gradient": "unrolled", "relation_prediction": 0.3}),
    (23, 5, None, {"gradient": "unrolled", "optimizer": "sgd", "score": "distmult"}),
    (23, 40, 9, {"relation_prediction": 0.3}),
    (23, 40, 23, {"optimizer": "sgd"}),
    (2, 1, None, {}),
    (2, 1, None, {"gradient": "unrolled"}),
    (2, 1, 1, {}),
]
SEEDS = range(4)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("kg")
    (root / "tiny.tsv").write_text("a\tlikes\tb\nb\tis\tb\n")
    runs, models = Runs(root, "kg-demo", BASE), {name: text.format(root=root) for name, text in MODELS.items()}
    for model, settings in models.items():
        runs.add(1, (model,), settings)
    for ranks, model, layout in LAYOUTS:
        runs.add(ranks, (ranks, model, layout), f"{models[model]} {layout}")
    runs.add(2, ("moved",), "train.steps=15", stop_at=5)
    runs.add(3, ("moved",), f"train.steps=15 {METIS}")
    for model, layout in RESUMED:
        for stop_at in (5, None):
            runs.add(2, ("resumed", model), f"{models[model]} {layout}", stop_at=stop_at)
    for ranks in (1, 2, 3):
        for index, case in enumerate(STEPS):
            runs.cases[ranks] |= {(index, seed): (rank_cases.sharded_step, seed, *case) for seed in SEEDS}
    return runs.launch()


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("index", range(len(STEPS)))
def test_a_float64_step_equals_the_definition_under_any_partition(runs, ranks, index):
    assert all(error < 1e-9 for seed in SEEDS for error in runs.results[ranks][index, seed])


@pytest.mark.parametrize(
    ("model", "negatives", "eighths"),
    [("all", None, [8] * 10), ("sampled", 24, [8] * 10), ("decay", 24, [8, 8, 8, 7, 6, 5, 4, 3, 2, 1])],
)
def test_one_process_follows_the_definition(runs, model, negatives, eighths):
    folder = runs.finished(1, model)
    graph = Graph(Run(folder).data_folder)
    schedule = Schedule(graph.triples("train"), graph.num_entities, graph.num_relations, 301, 0)

    def start(rows, *name):
        return 1e-3 * seeded.normal(seeded.stream(0, *name), torch.arange(rows * 16).view(rows, 16)).double()

    states, relations = start(101, "states", 0), start(2 * graph.num_relations, "relations").requires_grad_()
    squares, optimizer = torch.zeros_like(states), torch.optim.Adagrad([relations], 0.1)
    for step, line in enumerate(lines(folder), 1):
        edges = [torch.from_numpy(each) for each in schedule.queries(step)]
        sample = negatives and torch.from_numpy(schedule.negatives(step, negatives))
        loss = oracles.cross_entropy(states, relations, edges, "complex", sample) / 301
        optimizer.zero_grad()
        (oracles.graph_loss(states, relations, edges, "complex", 0.02, sample) / 301).backward()
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert line["grad_norm"] == pytest.approx(relations.grad.norm().item(), rel=1e-3)
        step_size = 0.1 * eighths[step - 1] / 8
        states, squares = oracles.refactor_round(states, squares, relations, edges, step_size, "complex", 0.02, sample)
        states = states.detach()
        optimizer.step()
    saved = tensors(folder)
    assert step == 10
    assert oracles.relative_error(saved["states"], states) < 1e-3
    assert oracles.relative_error(saved["relations"], relations) < 1e-3


@pytest.mark.parametrize(("ranks", "model", "layout"), LAYOUTS)
def test_a_layout_matches_one_process(runs, ranks, model, layout, request):
    # The float64 cases above hold on a GPU too.
    rounding = "through AdaGrad, a message near 0 magnifies the rounding of a GPU's unordered float32 sums"
    request.applymarker(pytest.mark.xfail(model == "unrolled" and torch.cuda.is_available(), reason=rounding))
    assert_matches(runs.finished(ranks, ranks, model, layout), runs.finished(1, model))


def test_validation_and_later_evaluation_do_not_depend_on_the_layout(runs):
    sharded, alone = runs.finished(3, 3, "all", ""), runs.finished(1, "all")
    expected = lines(alone, "valid_mrr")[-1]["valid_mrr"]
    assert lines(sharded, "valid_mrr")[-1]["valid_mrr"] == pytest.approx(expected, abs=1e-3)
    assert load(sharded).evaluate("valid")["mrr"] == pytest.approx(expected, abs=1e-3)


def test_a_run_resumes_on_more_ranks_under_another_partition(runs):
    assert runs.results[2][("moved",), 5] == [False, False]
    assert_matches(runs.finished(3, "moved"), runs.finished(1, "longer"))


@pytest.mark.parametrize(("model", "layout"), RESUMED)
def test_a_resume_on_the_same_layout_is_exact(runs, model, layout):
    assert_identical(runs.finished(2, "resumed", model), runs.finished(2, 2, model, layout))


def test_the_caches_reset_after_each_pass(runs):
    losses = [line["loss"] for line in lines(runs.finished(1, "resets"))]
    per_epoch = round(1 / lines(runs.finished(1, "resets"))[0]["epoch"])
    assert 1 < per_epoch < 5
    assert losses[::per_epoch] == pytest.approx([np.log(101)] * len(losses[::per_epoch]), abs=1e-4)
    assert abs(losses[-1 if 9 % per_epoch else -2] - np.log(101)) > 1e-3


def test_an_epoch_visits_every_triple_in_both_directions_in_a_new_order():
    triples = np.stack([np.arange(50), np.zeros(50, int), np.arange(50) + 50], 1)
    schedule = Schedule(triples, 100, 1, 16, seed=3)
    epochs = [[schedule.queries(7 * epoch + step) for step in range(1, 8)] for epoch in (0, 1)]
    assert schedule.steps_per_epoch == 7
    for epoch in epochs:
        seen = {tuple(edge) for queries in epoch for edge in np.stack(queries, 1).tolist()}
        assert seen == {(i, 0, i + 50) for i in range(50)} | {(i + 50, 1, i) for i in range(50)}
    assert epochs[0][0].heads.tolist() != epochs[1][0].heads.tolist()
    assert len(set(schedule.negatives(1, 60))) == 60
