"""A prepared graph: its index, its look-ups and its folder."""

import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

from introfactor.data import Graph, edge_index, storage
from introfactor.data import graph as graph_module
from tests.data.triples import SPLITS, labelled, tsv


@pytest.fixture
def cities(write, graph_of):
    return graph_of(write("g.tsv", "São Paulo\tin\tBrazil\nParis\tin\tFrance\nParis\tis\tParis\n"), ["in", "is"])


@pytest.mark.parametrize("bucket_rows", [2**24, 50])
def test_known_gives_every_answer_in_both_directions(bucket_rows, write, graph_of, monkeypatch):
    monkeypatch.setattr(edge_index, "BUCKET_ROWS", bucket_rows)
    monkeypatch.setattr(storage, "CHUNK_ROWS", 5)
    random = np.random.default_rng(0)
    rows = random.integers(0, [12, 3, 12], (400, 3))
    graph = graph_of(write("g.tsv", tsv([f"{label:02}" for label in row] for row in rows)))
    assert labelled(graph) == sorted({tuple(f"{label:02}" for label in row) for row in rows})
    edges = {(h, r, t) for h, r, t in rows.tolist()} | {(t, r + 3, h) for h, r, t in rows.tolist()}
    anchors, relations = random.integers(0, [12, 6], (200, 2)).T
    expected = [(n, t) for n in range(200) for t in range(12) if (anchors[n], relations[n], t) in edges]
    assert list(zip(*graph.known(anchors, relations), strict=True)) == expected
    assert [len(part) for part in graph.known(anchors[:0], relations[:0])] == [0, 0]


def test_ids_near_the_limit_survive_the_sort(tmp_path):
    last, relations = 2**31 - 2, 40
    rows = np.array([[last, 39, last - 1, 0], [0, 0, last, 2], [0, 0, last, 0]])
    dropped = edge_index.write_edges(tmp_path, tmp_path, [list(rows.T)], 3, last + 1, relations)
    assert [np.load(tmp_path / f"{split}.npy").tolist() for split in SPLITS] == [
        [[last, 39, last - 1]],
        [],
        [[0, 0, last]],
    ]
    assert +dropped == Counter(train=1)


def test_triples_are_read_only_maps(cities):
    train = cities.triples("train")
    assert isinstance(train, np.memmap) and train.dtype == np.int32 and not train.flags.writeable
    assert cities.triples("test").shape == (0, 3)


def test_entities_come_in_batches(cities):
    batches = [(ids.tolist(), labels) for ids, labels, _ in cities.entity_batches(3)]
    assert batches == [([0, 1, 2], ["Brazil", "France", "Paris"]), ([3], ["São Paulo"])]


@pytest.mark.parametrize("compared", [20_000, 2])
def test_an_unknown_label_is_refused_with_the_nearest(compared, cities, refusal, monkeypatch):
    monkeypatch.setattr(graph_module, "_LABELS_COMPARED", compared)
    assert "no entity Sao paulo. The nearest are: São Paulo" in refusal(cities.entity_ids, ["Paris", "Sao paulo"])


def test_the_end_of_an_iri_points_to_the_whole(write, graph_of, refusal):
    graph = graph_of(write("g.tsv", "http://example.org/entity/Q42\tr\thttp://example.org/entity/Q142\n"))
    assert refusal(graph.entity_ids, ["Q42"]).endswith("The nearest are: http://example.org/entity/Q42.")


def test_a_copy_stands_alone(cities, graph_of, tmp_path, cache, refusal):
    triples, copy = labelled(cities), cities.copy_to(tmp_path / "run" / "graph")
    assert (copy.folder / "train.npy").samefile(cities.folder / "train.npy")
    assert cities.copy_to(copy.folder).fingerprint == cities.fingerprint
    assert "another graph" in refusal(graph_of(tmp_path / "g.tsv", columns=[3, 2, 1]).copy_to, copy.folder)
    shutil.rmtree(cache)
    assert labelled(graph_of(copy.folder)) == labelled(pickle.loads(pickle.dumps(copy))) == triples
    assert {path.suffix for path in copy.folder.iterdir()} == {".npy", ".json"}


def test_format_1_still_opens(tmp_path):
    """The folder as docs/data.md describes it, written without the product."""
    arrays = {
        "train": np.array([[0, 0, 1]], np.int32),
        "valid": np.zeros((0, 3), np.int32),
        "test": np.zeros((0, 3), np.int32),
        "known_queries": np.array([0, 3]),
        "known_answers": np.array([1, 0], np.int32),
        "labels_text": np.frombuffer("aé".encode(), np.uint8),
        "labels_offsets": np.array([0, 1, 3]),
    }
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    (tmp_path / "graph.json").write_text(
        json.dumps({"format": 1, "fingerprint": "f", "relations": ["r"], "types": [], "notes": []})
    )
    graph = Graph(tmp_path)
    assert labelled(graph) == [("a", "r", "é")]
    assert graph.known([1], [1])[1].tolist() == [0]


def test_a_later_format_or_a_damaged_file_is_named(cities, refusal):
    (cities.folder / "known_answers.npy").write_bytes(b"")
    assert "known_answers.npy is missing or damaged" in refusal(Graph, cities.folder)
    (cities.folder / "graph.json").write_text('{"format": 2}')
    assert "has format 2" in refusal(Graph, cities.folder)
