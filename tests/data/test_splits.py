"""Given splits are kept and cleaned; missing ones are drawn."""

import numpy as np
import pytest

from introfactor.data import storage
from tests.data.triples import SPLITS, labelled, tsv
from tests.shared_data import shared_data


def random_triples(entities, count, seed=0):
    rows = np.random.default_rng(seed).integers(0, [entities, 4, entities], (count, 3))
    return sorted({(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in rows})


def vocabulary(triples):
    return {label for triple in triples for label in triple}


def test_repeats_and_leaks_are_taken_out_and_reported(write, graph_of, capsys):
    write("g/train.txt", tsv(["arb", "arb", "arb", "brc", "crd", "dra"]))
    write("g/valid.txt", tsv(["brc", "arc", "bra"]))
    graph = graph_of(write("g/test.txt", tsv(["crd", "arc", "arz"])).parent)
    assert [["".join(triple) for triple in labelled(graph, split)] for split in SPLITS] == [
        ["arb", "dra"],
        ["bra", "brc"],
        ["arc", "arz", "crd"],
    ]
    report = capsys.readouterr().err
    for finding in (
        "counted once: 2",
        "out of train because they are also held out: 2",
        "out of valid because they are also in test: 1",
        "in test with an entity that train lacks, kept and ranked: 3",
        "in valid whose mirror (tail, relation, head) is in train: 1",
    ):
        assert finding in report


@pytest.mark.parametrize(
    "names",
    [
        [f"wikidata5m_transductive_{split}.txt" for split in SPLITS],
        ["Train.tsv", "dev.csv", "test.txt"],
        ["data/train-00000-of-00001.tsv", "data/validation-00000-of-00001.tsv", "data/test-00000-of-00001.tsv"],
        ["train/a.tsv", "val/a.tsv", "test/a.tsv"],
    ],
)
def test_a_folder_keeps_its_splits(names, write, graph_of, tmp_path, capsys):
    for name, triple in zip(
        [*names, "valid_negatives.txt", "README.txt"], ["arb", "brc", "cra", "xry", "no"], strict=True
    ):
        write(f"g/{name}", tsv([triple]))
    graph = graph_of(tmp_path / "g")
    assert [labelled(graph, split) for split in SPLITS] == [[tuple(triple)] for triple in ("arb", "brc", "cra")]
    assert "not that of a split: valid_negatives.txt\n" in capsys.readouterr().err


def test_a_folder_must_hold_one_graph(write, graph_of, refusal):
    assert "no training file" in refusal(graph_of, write("g/test.txt", "a\tr\tb\n").parent)
    write("g/transductive_train.txt", "b\tr\tc\n")
    assert "different graphs" in refusal(graph_of, write("g/inductive_train.txt", "c\tr\td\n").parent)


def test_a_missing_validation_file_is_drawn_from_train(write, graph_of):
    write("g/train.txt", tsv(random_triples(30, 500)[:400]))
    graph = graph_of(write("g/test.txt", "e1\tr1\tnew\n").parent)
    assert [len(graph.triples(split)) for split in SPLITS[1:]] == [20, 1]


@pytest.mark.parametrize("entities", [50, 600, 1500])
def test_a_drawn_split_leaves_every_entity_and_relation_in_train(entities, write, graph_of):
    triples = [*random_triples(entities, 1000), ("e1", "rare", "e2")]
    graph = graph_of(write("g.tsv", tsv(triples)), valid_fraction=0.1, test_fraction=0.05)
    assert labelled(graph) == sorted(triples)
    assert vocabulary(labelled(graph, "train")) == vocabulary(triples)
    assert len(graph.triples("valid")) == pytest.approx(0.1 * len(triples), abs=2)
    assert len(graph.triples("test")) == pytest.approx(0.05 * len(triples), abs=2)


def test_the_split_follows_the_seed_and_not_the_chunks(write, graph_of, monkeypatch):
    text = tsv(random_triples(50, 500))
    first, reseeded = graph_of(write("a.tsv", text)), graph_of(write("a.tsv", text), seed=1)
    assert len(set(labelled(first, "test")) & set(labelled(reseeded, "test"))) < 8
    assert first.fingerprint != reseeded.fingerprint
    monkeypatch.setattr(storage, "CHUNK_ROWS", 7)
    assert graph_of(write("b.tsv", text)).fingerprint == first.fingerprint


def test_a_sparse_graph_says_how_few_were_held_out(write, graph_of, capsys):
    stars = [(f"hub{index % 8}", "r", f"leaf{index}") for index in range(197)]
    graph = graph_of(write("g.tsv", tsv([*stars, *((f"hub{index}", "r", f"hub{index + 1}") for index in range(3))])))
    held_out = labelled(graph, "valid", "test")
    assert graph.num_entities == 205 and len(graph.triples("valid")) >= 1
    assert all(tail.startswith("hub") for _, _, tail in held_out)
    assert f"Only {len(held_out)} of 20 triples could be held out" in capsys.readouterr().err


def test_a_triple_and_its_mirror_stay_together(write, graph_of):
    triples = random_triples(200, 600)
    graph = graph_of(write("g.tsv", tsv([*triples, *(triple[::-1] for triple in triples)])))
    for split in SPLITS:
        kept = set(labelled(graph, split))
        assert len(kept) > 50 and kept == {triple[::-1] for triple in kept}


def test_only_target_relations_are_held_out(write, graph_of, refusal):
    path = write("g.tsv", tsv(random_triples(50, 1000)))
    graph = graph_of(path, target_relations=["r1", "r3"])
    assert {relation for _, relation, _ in labelled(graph, "valid", "test")} == {"r1", "r3"}
    assert "no relation r11. Did you mean r1?" in refusal(graph_of, path, target_relations="r11")


def test_a_new_graph_takes_the_relations_of_the_run(write, graph_of, refusal):
    triples = random_triples(20, 100)
    path, relations = write("g.tsv", tsv(triples)), ["unused", "r3", "r2", "r1", "r0"]
    graph = graph_of(path, relations)
    assert graph.relation_labels == relations and graph.relation_ids(["r0", "r3"]).tolist() == [4, 1]
    assert labelled(graph, "train") == triples
    assert "g.tsv: the run never saw the relation r0" in refusal(graph_of, path, relations[:-1])
    assert "other relations" in refusal(graph_of, graph.folder, relations[::-1])


@pytest.mark.parametrize(
    ("name", "sizes", "unseen"),
    [("fb15k-237", [14541, 237, 272115, 17535, 20466], 28), ("wn18rr", [40943, 11, 86835, 3034, 3134], 210)],
)
def test_public_graphs_have_their_published_sizes(name, sizes, unseen, graph_of):
    folder = shared_data(name)
    graph = graph_of(folder, entities=folder / "entity2text.txt.gz")
    assert [graph.num_entities, graph.num_relations, *(len(graph.triples(split)) for split in SPLITS)] == sizes
    assert f"Triples in test with an entity that train lacks, kept and ranked: {unseen}" in graph.notes
