"""`predict` in each of its forms, from Python and from the command line."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from introfactor import load
from introfactor.config import load_config
from introfactor.errors import UserError
from introfactor.runs import Progress, Run
from introfactor.tasks.kg import embeddings
from tests.tasks.kg.made_runs import LABELS, ODD_LABELS, SETTINGS, command, edges_of, make_run

QUERIES = [("007", "likes", None), (None, "[b]old", "São Paulo"), ("7", "part of", None)]


@pytest.mark.parametrize("include_known", [False, True])
@pytest.mark.parametrize("candidates", [None, "gene", ODD_LABELS])
@pytest.mark.parametrize("top", [3, 100])
def test_answers_are_the_best_by_the_definition(made_model, made_scores, monkeypatch, include_known, candidates, top):
    monkeypatch.setattr(embeddings, "QUERIES_AT_ONCE", 4)
    monkeypatch.setattr(embeddings, "SCORES_AT_ONCE", {"cpu": 20})
    graph, labels = made_model.graph, sorted(LABELS)
    known = set() if include_known else set(edges_of(graph, "train", "valid", "test"))
    pool = [label for label in labels if label.startswith("gene")] if candidates == "gene" else candidates or labels
    queries = [query for label in ODD_LABELS for query in ((label, "likes", None), (None, "part of", label))]
    for query, result in zip(queries, made_model.predict_all(queries, top, candidates, include_known), strict=True):
        anchor = labels.index(query[0] or query[2])
        kind = graph.relation_labels.index(query[1]) + 3 * (query[0] is None)
        left = [labels.index(label) for label in pool if (anchor, kind, labels.index(label)) not in known]
        best = sorted(left, key=lambda each: -made_scores[anchor, kind, each])[:top]
        expected = [(labels[each], pytest.approx(made_scores[anchor, kind, each].item(), abs=1e-5)) for each in best]
        assert result["answers"] == [{"entity": label, "score": score} for label, score in expected]
        assert (result["head"], result["relation"], result["tail"]) == query


def test_the_command_prints_labels_as_typed(made_run, made_model, capsys):
    arguments = ["predict", made_run, "--tail", "[red]", "--relation", "[b]old", "--top", 99, "--include-known"]
    expected = made_model.predict(tail="[red]", relation="[b]old", top=99, include_known=True)
    assert json.loads(command(capsys, *arguments, "--json")) == expected
    assert sorted(line.split("\t")[0] for line in command(capsys, *arguments).splitlines()) == sorted(LABELS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.tsv", "007\tlikes\t?\n?\t[b]old\tSão Paulo\n7\tpart of\t?"),
        ("empty.tsv", "007\tlikes\t\n\t[b]old\tSão Paulo\n\n7\tpart of\t\n"),
        ("excel.csv", '\ufeffObject;Subject;Predicate\r\n;007;likes\r\n"São Paulo";;[b]old\r\n?;7;part of\r\n'),
        ("table.parquet", None),
    ],
)
def test_a_file_of_queries_is_answered_in_its_order(made_run, made_model, tmp_path, capsys, name, text):
    if text:
        (tmp_path / name).write_bytes(text.encode())
    else:
        pq.write_table(pa.table(list(zip(*QUERIES, strict=True)), ["head", "relation", "tail"]), tmp_path / name)
    arguments, expected = ["predict", made_run, "--queries", tmp_path / name, "--top", 2], made_model.predict_all
    assert json.loads(command(capsys, *arguments, "--json")) == expected(QUERIES, 2)
    best = expected(QUERIES, 2)[1]["answers"][0]
    assert command(capsys, *arguments).splitlines()[2] == f"?\t[b]old\tSão Paulo\t{best['entity']}\t{best['score']:.4f}"


def test_each_triple_of_a_file_gets_its_score(made_run, made_model, made_scores, capsys):
    file, graph = made_run.parent / "graph" / "train.tsv", made_model.graph
    results = json.loads(command(capsys, "predict", made_run, "--triples", file, "--json"))
    for line, result in zip(file.read_text(encoding="utf-8").splitlines(), results, strict=True):
        head, relation, tail = line.split("\t")
        score = made_scores[
            *graph.entity_ids([head]), *graph.relation_ids([relation]), *graph.entity_ids([tail])
        ].item()
        assert result == {"head": head, "relation": relation, "tail": tail, "score": pytest.approx(score, abs=1e-5)}
    single = command(capsys, "predict", made_run, "--head", head, "--relation", relation, "--tail", tail)
    assert single == f"{line}\t{score:.4f}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "entity\nSmith, John\n\nSão Paulo\n007\n007\n"),
        ("header.txt", "Label\r\nSmith, John\r\nSão Paulo\r\n007\r\nentity"),
        ("wide.csv", 'id,note\n"Smith, John",a\nSão Paulo,\n007,c\nentity,d\n'),
        ("bare.csv", '"Smith, John",a\nSão Paulo,\n007,c\nentity,d\n'),
        ("single.csv", 'name\n"Smith, John"\nSão Paulo\n007\nentity\n'),
        ("pandas.csv", ',drug\n7,"Smith, John"\n8,São Paulo\n9,007\n10,entity\n'),
        ("excel.csv", "sep=;\nMy list;\nrank;Entity ID\n7;Smith, John\n7;São Paulo\n7;007\n7;entity\n"),
        ("mac.txt", "Smith, John\nSa\u0303o Paulo\n007\nentity"),
        ("table.parquet", None),
    ],
)
def test_a_list_of_candidates(made_model, tmp_path, name, text):
    if text:
        (tmp_path / name).write_bytes(text.encode())
    else:
        pq.write_table(
            pa.table({"score": [7] * 4, "id": ["007", "Smith, John", "São Paulo", "entity"]}), tmp_path / name
        )
    answers = made_model.predict("7", "likes", candidates=tmp_path / name, include_known=True)
    assert sorted(answer["entity"] for answer in answers) == ["007", "Smith, John", "São Paulo", "entity"]


@pytest.mark.parametrize("option", ["--queries", "--triples", "--head 7 --relation likes --candidates"])
def test_a_pipe_is_refused_since_its_start_would_be_lost(made_run, tmp_path, capsys, option):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in command(capsys, "predict", made_run, *option.split(), tmp_path / "pipe")


def test_integer_ids_that_pandas_made_floats(made_model, tmp_path):
    pq.write_table(
        pa.table({"head": [7.0, None], "relation": ["likes"] * 2, "tail": [None, 7.0]}), tmp_path / "q.parquet"
    )
    (tmp_path / "q.csv").write_text("head,relation,tail\n7.0,likes,\n,likes,7.0\n")
    expected = made_model.predict_all([("7", "likes", None), (None, "likes", "7")])
    assert made_model.predict_all(tmp_path / "q.parquet") == made_model.predict_all(tmp_path / "q.csv") == expected


@pytest.mark.parametrize(("columns", "is_ambiguous"), [("[1,2,3]", False), ("[1,3,2]", False), ("[3,2,1]", True)])
def test_rows_that_fit_the_order_of_the_runs_own_files_need_a_header(made_model, tmp_path, columns, is_ambiguous):
    model = replace(made_model, config=load_config("kg-demo", [*SETTINGS, f"data.columns={columns}"]))
    (tmp_path / "bare.tsv").write_text("7\tlikes\tNA\n")
    (tmp_path / "named.tsv").write_text("tail\trelation\thead\nNA\tlikes\t7\n")
    expected = made_model.score([("7", "likes", "NA")])
    assert model.score(tmp_path / "named.tsv") == expected
    with pytest.raises(UserError, match="has no header") if is_ambiguous else nullcontext():
        assert model.score(tmp_path / "bare.tsv") == expected


def test_python_takes_back_the_rows_that_it_returns(made_model):
    results = made_model.predict_all(QUERIES)
    assert made_model.predict_all(results) == results
    assert made_model.evaluate(relations=np.array(["likes", "part of"])) == made_model.evaluate(
        relations=["likes", "part of"]
    )
    with pytest.raises(UserError, match="None for the other"):
        made_model.predict_all([("7", "likes", "?")])
    with pytest.raises(UserError, match=r"\(007\) is not a triple"):
        made_model.score(("007", "likes", "NA"))


def test_display_names_ask_and_answer(tmp_path):
    (tmp_path / "names.tsv").write_text("drug::1\taspirin\ngene::2\tTP53\n")
    model = load(make_run(tmp_path, f"data.entities={tmp_path / 'names.tsv'}"))
    [answer] = model.predict("aspirin", "likes", candidates=["TP53"], include_known=True)
    score = pytest.approx(model.score([("drug::1", "likes", "gene::2")])[0]["score"], abs=1e-5)
    assert answer == {"entity": "gene::2", "name": "TP53", "score": score}


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("--head Sao_Paulo --relation likes", "", "nearest are: São Paulo"),
        ("--head 7 --relation liked", "", "Did you mean likes"),
        ("--head 7", "", "Give one of"),
        ("--head 7 --relation likes --queries FILE", "", "Give one of"),
        ("--triples FILE --top 3", "", "only get a score"),
        ("--queries FILE", "", "is empty"),
        ("--queries missing.tsv", "", "missing.tsv cannot be read"),
        ("--queries FILE", "7\tlikes\t?\n7\tlikes\tNA\n", "line 2: (7, likes, NA) is not a query"),
        ("--queries FILE", "h\tr\tt\n\n7\tlikes\t?\n\nZ\tlikes\t?\n", "line 5: The graph has no entity Z"),
        ("--queries FILE", "head\trelation\ttail\n", "has no rows"),
        ("--triples FILE", "head\trelation\ttail\n", "has no rows"),
        ("--queries FILE", "7\tlikes\t?\n7\tlikes\n", "line 2: 2 fields where 3"),
        ("--triples FILE", "7\tlikes\tNA\n7\tlikes\t\n", "line 2: (7, likes, ?) is not a triple"),
        (
            "--head 7 --relation likes --candidates FILE",
            "NA\n\nnobody\n",
            "file.tsv, line 3: The graph has no entity nobody",
        ),
        ("--head 7 --relation likes --candidates FILE", "drug\nNA\n", "If this line is a header"),
        ("--head 7 --relation likes --candidates FILE", "7\tNA\t007\n", "one row of 3 fields"),
        ("--head 7 --relation likes --candidates FILE", "id\n", "file.tsv: There are no candidates"),
    ],
)
def test_a_bad_question_gets_one_message(made_run, tmp_path, capsys, arguments, text, message):
    (tmp_path / "file.tsv").write_text(text)
    arguments = [tmp_path / "file.tsv" if each == "FILE" else each for each in arguments.split()]
    assert message in command(capsys, "predict", made_run, *arguments)


def test_a_language_model_refuses_what_is_for_graphs(tmp_path, capsys):
    Run(tmp_path).write_config(load_config("lm-demo"))
    Run(tmp_path).write_progress(Progress("finished", 1, 1, None, "loss", None, None))
    assert "Try introfactor generate" in command(capsys, "predict", tmp_path, "--head", "a", "--relation", "b")
    assert "--graph is for a ReFactor GNN" in command(capsys, "eval", tmp_path, "--graph", "other")
    assert "--rounds is for a ReFactor GNN" in command(capsys, "export", tmp_path, "out", "--rounds", 2)


def test_predict_imports_no_slow_library(made_run):
    arguments = ["-X", "importtime", "-m", "introfactor", "predict", made_run, "--head", "7", "--relation", "likes"]
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert len(result.stdout.splitlines()) == 10
    assert "torch" in imported
    assert not imported & {"deepspeed", "torch_geometric", "megatron", "duckdb", "pyarrow", "torch._dynamo"}
