import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.generated import generate_triples
from introfactor.config.data import GraphData
from introfactor.data import prepare_graph
from introfactor.graph_partition import measure, partition_graph
from introfactor.graph_partition.balanced import balanced_owners
from tests.shared_data import shared_data

METHODS = ["balanced", "metis"]


@pytest.fixture
def graph_of(tmp_path):
    def graph_of(rows):
        np.savetxt(tmp_path / "graph.tsv", rows, "%06d", "\t")
        return prepare_graph(GraphData(path=str(tmp_path / "graph.tsv"), valid_fraction=0, test_fraction=0), tmp_path)

    return graph_of


def off_even(sizes):
    return np.abs(np.array(sizes) / np.mean(sizes) - 1).max()


SHAPES = {
    "one edge": [[0, 0, 1]],
    "self-loops": [[index, 0, index] for index in range(100)],
    "star": [[0, 0, index] for index in range(200)],
    "hub with half the edges": [[head, 0, index] for index in range(1, 300) for head in (0, index - 1)],
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_entity_has_one_row_on_one_rank(shape, method, graph_of, tmp_path, capfd):
    graph = graph_of(SHAPES[shape])
    for parts in (1, 2, 3, 8):
        partition = pickle.loads(pickle.dumps(partition_graph(graph, parts, method, tmp_path)))
        members = [partition.members(rank) for rank in range(parts)]
        assert sorted(np.concatenate(members)) == list(range(graph.num_entities))
        assert partition.parts == parts and partition.sizes == list(map(len, members))
        assert max(partition.sizes) <= max(1, 1.1 * graph.num_entities / parts)
        for rank, ids in enumerate(members):
            assert (np.diff(ids) > 0).all() and (partition.owner(ids) == rank).all()
            assert partition.local(ids).tolist() == list(range(len(ids)))
    assert capfd.readouterr().out == ""


def test_one_part_writes_nothing_and_others_are_cached(graph_of, tmp_path):
    graph = graph_of(SHAPES["star"])
    assert partition_graph(graph, 1, "metis", tmp_path / "new").sizes == [200] and not (tmp_path / "new").exists()
    owners = partition_graph(graph, 2, "metis", tmp_path).folder / "owners.npy"
    written = owners.stat().st_mtime_ns
    assert partition_graph(graph.copy_to(tmp_path / "run"), 2, "metis", tmp_path).folder == owners.parent
    assert owners.stat().st_mtime_ns == written


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.integers(2, 9), st.floats(1.1, 4), st.integers(0, 99))
def test_balanced_is_as_even_as_the_hubs_allow(entities, parts, exponent, seed):
    degrees = np.random.default_rng(seed).zipf(exponent, entities).clip(max=entities)
    owners = balanced_owners(degrees, parts)
    sizes, edges = np.bincount(owners, minlength=parts), np.bincount(owners, degrees, parts)
    assert sizes.max() - sizes.min() <= 1
    hub_and_lightest = degrees.max() + np.sort(degrees)[: sizes.max() - 1].sum()
    assert edges.max() <= (1.05 if entities > 200 * parts else 1.34) * max(degrees.sum() / parts, hub_and_lightest)


@pytest.mark.parametrize("parts", [2, 3, 8, 32])
def test_metis_finds_communities(parts, graph_of, tmp_path):
    graph = graph_of(np.concatenate(list(generate_triples(6400, 50_000, communities=64))))
    balanced, metis = (measure(graph, partition_graph(graph, parts, method, tmp_path)) for method in METHODS)
    assert off_even(balanced.entities) < 0.01 and off_even(balanced.edges) < 0.01
    assert off_even(metis.entities) <= 0.1 and off_even(metis.edges) <= 0.3
    assert metis.cut_triples <= balanced.cut_triples / 3


@pytest.mark.parametrize("parts", [2, 5, 16])
def test_metis_stays_even_where_the_smallest_cut_is_not(parts, graph_of, tmp_path):
    core = np.random.default_rng(0).integers(0, [500, 3, 500], (20_000, 3))
    graph = graph_of([*core, *([index - 1, 0, index] for index in range(500, 4000))])
    metis = measure(graph, partition_graph(graph, parts, "metis", tmp_path))
    assert off_even(metis.entities) <= 0.1 and off_even(metis.edges) <= 0.3


@pytest.mark.parametrize("name", ["fb15k-237", "wn18rr", "nell_v1"])
def test_metis_stays_even_on_public_graphs(name, tmp_path):
    graph = prepare_graph(GraphData(path=str(shared_data(name))), tmp_path)
    for parts in (2, 8, 16):
        metis = measure(graph, partition_graph(graph, parts, "metis", tmp_path))
        assert off_even(metis.entities) <= 0.1 and off_even(metis.edges) <= 0.3
        assert metis.cut_fraction < 0.8 * (1 - 1 / parts)


def test_the_command_reports_balance_cut_and_traffic(tmp_path):
    rings = [[start + index, 0, start + (index + 1) % 20] for start in (0, 20) for index in range(20)]
    np.savetxt(tmp_path / "graph.tsv", [*rings, [0, 0, 20]], "%d", "\t")
    data = {"path": str(tmp_path / "graph.tsv"), "valid_fraction": 0, "test_fraction": 0}
    config = {"task": "kg", "cache_dir": str(tmp_path), "data": data, "train": {"steps": 1}}
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    command = [
        sys.executable,
        "-m",
        "introfactor",
        "partition",
        tmp_path / "run.yaml",
        "parallel.partition=metis",
        "--ranks",
        "2",
    ]
    report = json.loads(subprocess.check_output([*command, "--json"]))
    assert (report["entities"], report["edges"], report["cut_triples"]) == ([20, 20], [41, 41], 1)
    assert sum(report["bytes_per_step"].values()) > 0
    assert "2.4% of the triples" in subprocess.check_output(command, text=True)
