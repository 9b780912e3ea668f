"""What `export` writes, read back with the formats' own libraries."""

import json

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from introfactor import load
from introfactor.tasks.kg import export
from tests.tasks.kg.made_runs import LABELS, NEW_LABELS, all_scores, command


def test_both_formats_hold_the_weights_under_their_labels(made_run, made_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(export, "BLOCK_BYTES", 4 * 8 * 7)
    assert command(capsys, "export", made_run, tmp_path) == ""
    relations, names = made_model.checkpoint.read("relations"), made_model.graph.relation_labels
    tensors = load_file(tmp_path / "embeddings.safetensors")
    for name, labels, expected in (
        ("entities", sorted(LABELS), made_model.checkpoint.read("states")),
        ("relations", names, relations[:3]),
        ("reciprocal_relations", names, relations[3:]),
    ):
        assert torch.equal(tensors[name], expected)
        assert pq.read_table(tmp_path / f"{name}.parquet").to_pydict() == {
            "label": labels,
            "embedding": expected.tolist(),
        }
    assert json.loads((tmp_path / "model.json").read_text()) == {"format": 1, "dim": 8, "score": "complex", "step": 1}
    assert torch.equal(made_model.embed(["NA"])[0].cpu(), tensors["entities"][sorted(LABELS).index("NA")])


def test_the_export_of_a_new_graph_gives_the_models_scores(made_run, tmp_path):
    model = load(made_run).on_graph(made_run.parent / "new", rounds=2, restarts=3)
    model.export(tmp_path / "a" / "b")
    tensors = load_file(tmp_path / "a" / "b" / "embeddings.safetensors")
    scores = all_scores([tensors["entities"]], tensors["reciprocal_relations"])
    answers = model.predict(relation=model.graph.relation_labels[1], tail="new 0", top=99, include_known=True)
    expected = dict(zip(sorted(NEW_LABELS), scores[0, 1].tolist(), strict=True))
    assert {answer["entity"]: answer["score"] for answer in answers} == pytest.approx(expected, abs=1e-6)


def test_nothing_is_overwritten(made_run, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt"):
        assert "is not an empty folder" in command(capsys, "export", made_run, target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing(made_run, tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(export, "write_manifest", fail)
    assert "No space left" in command(capsys, "export", made_run, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
