"""Inference from the relations alone, in one process and on ranks, and the training that is judged by it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from introfactor import load, seeded
from introfactor.config import load_config
from introfactor.config.kg_inference import InferenceSettings
from introfactor.errors import UserError
from introfactor.models.softmax import Tiling
from introfactor.parallel.world import World
from introfactor.tasks.kg import choices, inferred, rounds
from introfactor.tasks.kg.batches import Schedule
from introfactor.tasks.kg.starts import Start
from introfactor.tasks.kg.task import KGTask
from tests import oracles
from tests.comparing import lines
from tests.ranks import run_on_ranks, train_recipe
from tests.tasks.kg import made_runs
from tests.tasks.kg.made_runs import LABELS, NEW_LABELS, all_scores, command, edges_of, expected_mrr, make_run
from tests.training.rank_cases import GivenOwners

MODELS = [
    "",
    "model.score=distmult model.optimizer=sgd model.relation_prediction=0.3 cache.device=cpu",
    "inference.negatives=1000",
    "inference.negatives=9",
]
TRAINING = "model.layers=2 model.dim=16 train.steps=12 train.batch_size=100 train.eval_every=3 inference.rounds=7"


def sampled_states(graph, relations, model, count, restart):
    """Like `inferred_states`, but each of a round's two batches has its own negatives."""
    states = (1e-3 * made_runs.noise(graph, "inference", restart)).double()
    edges, squares = torch.tensor(edges_of(graph, "train")).view(2, -1, 3), torch.zeros_like(states)
    for index in range(count):
        key = seeded.stream(seeded.stream(0, "inference", restart), index)
        schedule, loss = Schedule(edges[0], len(states), 3, 2, key), 0
        for batch in range(2):
            own, sample = edges[:, batch::2].flatten(0, 1).unbind(1), torch.from_numpy(schedule.negatives(batch, 9))
            loss += oracles.graph_loss(states.requires_grad_(), relations, own, model.score, model.n3, sample)
        message = -torch.autograd.grad(loss, states)[0]
        squares += message**2
        states = states.detach() + model.step_size * message / (squares.sqrt() + 1e-10)
    return states


def error_of_rounds(world, run, settings):
    """In float64, under a random partition: 3 rounds from 2 starts, and each rung of the ladder."""
    graph, config = load(run).graph, load_config("kg-demo", [*made_runs.SETTINGS, *settings.split()])
    config = config.model_copy(update={"inference": config.inference.model_copy(update={"rounds": 5})})
    relations, count = load(run).checkpoint.read("relations").double(), graph.num_entities
    owners = GivenOwners(np.random.default_rng(0).integers(world.size, size=count), world.size)
    define = sampled_states if config.inference.negatives == 9 else made_runs.inferred_states

    def error(result, steps):
        states = [define(graph, relations, config.model, steps, restart) for restart in range(2)]
        found = all_scores([result.rows(np.arange(count)).cpu()], result.relations.cpu(), config.model.score)
        return oracles.relative_error(found, all_scores(states, relations, config.model.score))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "TRIPLES_AT_ONCE", 60)
        # A GPU's erfinv differs from a CPU's in float32's last bit.
        patch.setattr(seeded, "normal", lambda key, index, draw=seeded.normal: draw(key, index.cpu()).to(index.device))
        inference = rounds.Rounds(config, graph, Start(config, None), owners, world, Tiling(None, 17))
        inference.infer(relations.to(world.device), 3, result := inference.empty(relations.to(world.device), 2))
        assert len(result.states.shard) == owners.sizes[world.rank]
        ladder = {steps: error(each, steps) for steps, each in inference.ladder(relations.to(world.device), 2)}
    assert list(ladder) == [1, 2, 3, 4, 5]
    return max(error(result, 3), *ladder.values())


def answers(world, run, graph):
    """Everything that a user can ask, and an export beside the run."""
    model, labels = load(run, world=world).on_graph(graph), NEW_LABELS if graph else LABELS
    model.export(folder := Path(run).parent / f"export-{world.size}-{bool(graph)}")
    with pytest.raises(UserError, match="could not be written"):
        model.export(folder / "model.json" / "below a file")
    best = [model.predict(labels[0], "likes", candidates=pool, include_known=True) for pool in (None, labels[:1])]
    return {
        "mrr": [model.evaluate(candidates=pool)["mrr"] for pool in (None, labels[::2])],
        "entities": [answer["entity"] for each in (*best, model.predict(labels[1], "likes")) for answer in each],
        "score": model.score([(labels[2], "part of", labels[3])])[0]["score"],
        "export": load_file(folder / "embeddings.safetensors")["entities"].numpy(),
    }


@pytest.fixture(scope="module")
def launched(tmp_path_factory, made_run):
    root = tmp_path_factory.mktemp("ranks")
    np.savez(root / "a.npz", labels=LABELS + NEW_LABELS, features=np.random.default_rng(0).normal(size=(50, 5)))
    featured = make_run(root, "model.layers=2", f"features.path={root / 'a.npz'}", "inference.restarts=2")
    asked = {"cache": (made_run, None), "own": (featured, None), "new": (featured, root / "new")}
    training = [*made_runs.SETTINGS, *TRAINING.split(), f"data.path={root / 'graph'}", f"features.path={root}/a.npz"]
    cases = {settings: (error_of_rounds, made_run, settings) for settings in MODELS}
    cases |= {name: (answers, *arguments) for name, arguments in asked.items()}
    for name, stop_at in (("stopped", 7), ("resumed", None)):
        overrides = [*training, "train.keep_last=9", "train.checkpoint_every=3", f"run_dir={root / 'trained'}"]
        cases[name] = (train_recipe, "kg-demo", overrides, stop_at)
    results = run_on_ranks(2, cases)
    shutil.rmtree(root / "cache" / "inferred")
    return SimpleNamespace(results=results, asked=asked, trained=root / "trained")


@pytest.mark.parametrize("settings", MODELS)
def test_rounds_equal_the_definition_alone_and_on_ranks(launched, made_run, settings):
    assert max(error_of_rounds(World(), made_run, settings), *launched.results[settings]) < 1e-9


@pytest.mark.parametrize("name", ["cache", "own", "new"])
def test_ranks_answer_as_one_process_does(launched, name):
    expected = answers(World(), *launched.asked[name])
    for found in launched.results[name]:
        assert found["entities"] == expected["entities"]
        for key in ("mrr", "score", "export"):
            assert np.allclose(found[key], expected[key], atol=1e-4)


def test_training_picks_its_checkpoint_and_rounds_by_inference(launched):
    assert [launched.results[name] for name in ("stopped", "resumed")] == [[False] * 2, [True] * 2]
    validations = lines(launched.trained, "valid_mrr")
    assert [line["step"] for line in validations] == [3, 6, 9, 12]
    assert load(launched.trained).checkpoint.step == max(validations, key=lambda line: line["valid_mrr"])["step"]
    for line in validations:
        model = load(launched.trained, line["step"]).on_graph(restarts=2)
        by_rounds = {count: model.on_graph(rounds=count).evaluate("valid")["mrr"] for count in (1, 2, 3, 4, 6, 7)}
        assert model.evaluate("valid")["mrr"] == by_rounds[line["valid_rounds"]]
        assert line["valid_mrr"] == pytest.approx(max(by_rounds.values()), abs=1e-3)


def test_validation_ranks_the_target_relations_and_leaves_the_caches_alone(tmp_path):
    config = load(make_run(tmp_path, "model.layers=1", "inference.rounds=2", "data.target_relations=likes")).config
    task = KGTask(config, World())
    model = task.build_model()
    torch.nn.init.normal_(model.relations)
    task.before_step(1)
    model(*task.batch(1)[0])
    before = [table.shard.clone() for table in (task.caches.states, task.caches.squares)]
    assert task.validate(model)["queries"] == 8
    assert all(map(torch.equal, before, (task.caches.states.shard, task.caches.squares.shard)))


@pytest.mark.parametrize("is_new", [False, True])
def test_eval_runs_the_checkpoints_rounds_and_never_reads_its_cache(tmp_path, capsys, is_new):
    run = make_run(tmp_path, "model.layers=2", "inference.restarts=2")
    model = load(run).on_graph(tmp_path / "new" if is_new else None)
    relations, graph = model.checkpoint.read("relations"), model.graph
    states = [made_runs.inferred_states(graph, relations, model.config.model, 3, restart) for restart in range(2)]
    scores = json.loads(command(capsys, "eval", run, "--json", *["--graph", tmp_path / "new"] * is_new))
    assert scores["mrr"] == expected_mrr(all_scores(states, relations), graph, edges_of(graph, "test"))


def test_inferred_states_are_kept_until_anything_differs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(inferred, "KEPT", 2)
    run, stored = make_run(tmp_path, "model.layers=2", "inference.restarts=2"), tmp_path / "cache" / "inferred"

    def infers(**options):
        states = load(run).on_graph(**options).embeddings.states.shard
        return "Inferring" in capsys.readouterr().err, states

    (first, states), (second, again) = infers(), infers()
    assert (first, second, torch.equal(states, again)) == (True, False, True)
    next(stored.glob("*/*.safetensors")).write_text("damaged")
    assert [infers()[0], infers()[0]] == [True, False]
    assert all(infers(**options)[0] for options in ({"rounds": 2}, {"restarts": 1}, {"graph": tmp_path / "new"}))
    assert len(list(stored.iterdir())) == 2


def test_a_long_wait_is_announced_once(made_run, monkeypatch, capsys):
    monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=iter(range(0, 10**6, 900)).__next__))
    load(made_run).on_graph(rounds=4, restarts=3).evaluate()
    assert capsys.readouterr().err.count("12 rounds of message passing will take about 3.0 hours") == 1


def test_a_graph_that_does_not_fit_is_refused(made_run, tmp_path, capsys):
    (tmp_path / "other.tsv").write_text("a\tlikes\tb\nb\thates\tc\n")
    assert "never saw the relation hates" in command(capsys, "eval", made_run, "--graph", tmp_path / "other.tsv")
    (tmp_path / "facts.tsv").write_text("a\tlikes\tb\nb\tlikes\tc\n")
    arguments = [made_run, "--graph", tmp_path / "facts.tsv", "--restarts", 1]
    assert "the queries as test" in command(capsys, "eval", *arguments)
    found = json.loads(command(capsys, "predict", *arguments, "--head", "a", "--relation", "likes", "--json"))
    assert {answer["entity"] for answer in found} == {"a", "c"}


@pytest.mark.parametrize(
    ("entities", "triples", "expected"),
    [(135, 5216, (0.003, None, 16)), (2034, 32_888, (0.011, None, 1)), (10**6, 10**7, (0.05, 1024, 1))],
)
def test_unset_settings_follow_the_graphs_size(entities, triples, expected):
    graph, settings = SimpleNamespace(num_entities=entities, triples=lambda _: range(triples)), InferenceSettings()
    n3 = choices.with_penalty(load_config("kg", ["data.path=any"]), graph).model.n3
    assert (n3, choices.round_negatives(settings, graph), choices.restart_count(settings, graph)) == expected
