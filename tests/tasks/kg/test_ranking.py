"""Ranks and metrics against their definitions."""

import json

import numpy as np
import pytest

from introfactor import load
from introfactor.errors import UserError
from introfactor.tasks.kg import embeddings, ranking
from introfactor.tasks.kg.batches import Queries
from tests.tasks.kg.made_runs import LABELS, command, edges_of, expected_mrr, expected_ranks, make_run


@pytest.mark.parametrize("candidates", [None, [0, 3, 4, 9, 10, 11, 12, 17, 20, 21, 30]])
def test_ranks_equal_the_definition_in_any_tiles(made_model, made_scores, monkeypatch, candidates):
    monkeypatch.setattr(embeddings, "QUERIES_AT_ONCE", 5)
    monkeypatch.setattr(embeddings, "SCORES_AT_ONCE", {"cpu": 20})
    graph = made_model.graph
    edges = [edge for edge in edges_of(graph, "train", "test") if not candidates or edge[2] in candidates]
    pool = candidates and np.array(candidates)
    ranked = ranking.rank(Queries(*np.array(edges).T), graph.known, made_model.embeddings, pool)
    assert np.array_equal(ranked, expected_ranks(made_scores, graph, edges, candidates))


@pytest.mark.parametrize("value", [0, 0.37])
def test_a_model_that_scores_everything_alike_ranks_in_the_middle(made_run, value):
    model = load(made_run)
    model.embeddings.states.shard.fill_(value)
    queries = Queries.both_ways(model.graph.triples("test"), 3)
    ranks, negatives = ranking.rank(queries, model.graph.known, model.embeddings)
    assert np.array_equal(ranks, 1 + negatives / 2)
    assert negatives.min() > len(LABELS) - 8


def test_sampled_hits_equal_a_simulation():
    ranks, negatives = np.array([1.0, 150, 200, 260, 1001, 1]), np.array([1000] * 5 + [0])
    draws = np.random.default_rng(0).integers(1, 1001, (20_000, 6, 49))
    simulated = ((draws < ranks[:, None]).sum(2) < 10).mean()
    assert ranking.sampled_hits(ranking.Ranked(ranks, negatives)) == pytest.approx(simulated, abs=0.005)


def test_plain_json_has_the_five_metrics(made_run, made_model, made_scores, capsys):
    scores, graph = json.loads(command(capsys, "eval", made_run, "--json")), made_model.graph
    assert list(scores) == ["mrr", "hits_at_1", "hits_at_3", "hits_at_10", "queries"]
    assert (scores["mrr"], scores["queries"]) == (expected_mrr(made_scores, graph, edges_of(graph, "test")), 24)


def test_details_split_the_queries_by_relation_and_direction(made_run, made_model, made_scores, capsys):
    scores, graph = json.loads(command(capsys, "eval", made_run, "--details", "--json")), made_model.graph

    def mrr_of(*kinds):
        return expected_mrr(made_scores, graph, [edge for edge in edges_of(graph, "test") if edge[1] in kinds])

    assert [scores["by_direction"][asked]["mrr"] for asked in ("tail", "head")] == [mrr_of(0, 1, 2), mrr_of(3, 4, 5)]
    for kind, label in enumerate(graph.relation_labels):
        assert scores["by_relation"][label]["mrr"] == mrr_of(kind, kind + 3)
        assert scores["by_relation"][label]["by_direction"]["head"]["mrr"] == mrr_of(kind + 3)
    text = command(capsys, "eval", made_run, "--details")
    assert "as NBFNet computes it" in text
    assert "head  [b]old" in text


def test_candidates_limit_the_queries_and_the_negatives(made_model, made_scores):
    graph = made_model.graph
    drugs = graph.entity_ids(label for label in LABELS if label.startswith("drug")).tolist()
    queries = [edge for edge in edges_of(graph, "test") if edge[2] in drugs]
    scores = made_model.evaluate(candidates="drug")
    assert (scores["mrr"], scores["queries"]) == (expected_mrr(made_scores, graph, queries, drugs), len(queries))
    unused = set(range(graph.num_entities)) - {edge[2] for edge in edges_of(graph, "test")}
    with pytest.raises(UserError, match="No held-out triple has one of the candidates"):
        made_model.evaluate(candidates=graph.entity_labels(sorted(unused)))


def test_target_relations_limit_evaluation(tmp_path, made_model):
    by_relation = made_model.evaluate(details=True)["by_relation"]
    targeted = load(make_run(tmp_path, "data.target_relations=likes"))
    assert targeted.evaluate()["mrr"] == by_relation["likes"]["mrr"]
    assert targeted.evaluate(relations=["part of"])["mrr"] == by_relation["part of"]["mrr"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data corpus.txt", "--data is for a language model"),
        ("--split tset", "Did you mean test"),
        ("--relation like", "Did you mean likes"),
        ("--candidates drugs", "Did you mean drug"),
        ("--features vectors.npz", "trained without features"),
    ],
)
def test_a_mistaken_option_is_named(made_run, capsys, arguments, message):
    assert message in command(capsys, "eval", made_run, *arguments.split())
