"""Small graphs, runs with random weights that need no training, and the definitions that they are checked against."""

import sys

import numpy as np
import pytest
import torch

from introfactor import cli, seeded
from introfactor.config import load_config
from introfactor.models.split import Placement
from introfactor.parallel.world import World
from introfactor.runs import Progress, Run, checkpoints
from introfactor.tasks.kg.task import KGTask
from tests import oracles

RELATIONS = ["likes", "part of", "[b]old"]
ODD_LABELS = ["[red]", "007", "7", "NA", 'O"Hara', "São Paulo", "Smith, John", "entity"]
LABELS = [*ODD_LABELS, *(f"drug::{index}" for index in range(9)), *(f"gene::{index}" for index in range(14))]
NEW_LABELS = [f"new {index}" for index in range(19)]
DIM = 8
SETTINGS = [f"model.dim={DIM}", "model.n3=0.02", "model.step_size=0.1", "train.precision=fp32", "train.steps=1"]


def write_graph(folder, labels, seed=0):
    """Every label occurs in train, and every relation in each split."""
    random, rows = np.random.default_rng(seed), {}
    while len(rows) < 4 * len(labels):
        head = labels[len(rows) % len(labels)]
        rows[f"{head}\t{RELATIONS[len(rows) % 3]}\t{labels[random.integers(len(labels))]}\n"] = None
    folder.mkdir(parents=True)
    for split, part in {"train": slice(-24), "valid": slice(-24, -12), "test": slice(-12, None)}.items():
        (folder / f"{split}.tsv").write_text("".join(list(rows)[part]), encoding="utf-8")
    return folder


def make_run(root, *settings):
    """A run on LABELS in root/run, with a graph of NEW_LABELS beside it in root/new."""
    write_graph(root / "new", NEW_LABELS, seed=1)
    paths = [f"data.path={write_graph(root / 'graph', LABELS)}", f"run_dir={root / 'run'}", f"cache_dir={root}/cache"]
    config = load_config("kg-demo", [*SETTINGS, *paths, *settings])
    task, run = KGTask(config, World()), Run(config.run_dir)
    task.keep_data(run.data_folder)
    run.write_config(config)
    run.write_progress(Progress("finished", 1, 1, None, "mrr", None, None))
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: torch.randn(rows, DIM, generator=generator) for name, rows in (("states", len(LABELS)), ("relations", 6))
    }
    state = {"step": 1, "best_step": None, "scores": {"rounds": 3} if config.model.layers else {}}
    pieces = [checkpoints.Piece(name, value, Placement(tuple(value.shape))) for name, value in tensors.items()]
    checkpoints.write(run.checkpoint_folder(1), pieces, state, World())
    return run.folder


def command(capsys, *arguments):
    """The command's output, or its message if it fails."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["introfactor", *map(str, arguments)])
        cli.main()
    output = capsys.readouterr()
    assert not (stop.value.code and output.out)
    return output.err.splitlines()[-1] if stop.value.code else output.out


def edges_of(graph, *splits):
    """(head, relation, tail) in both directions."""
    triples = [triple for split in splits for triple in graph.triples(split).tolist()]
    return [(h, r, t) for h, r, t in triples] + [(t, r + graph.num_relations, h) for h, r, t in triples]


def noise(graph, *name):
    index = torch.arange(graph.num_entities * DIM).view(-1, DIM)
    return seeded.normal(seeded.stream(0, *name), index)


def inferred_states(graph, relations, model, rounds, restart):
    states = (1e-3 * noise(graph, "inference", restart)).double()
    squares = torch.zeros_like(states) if model.optimizer == "adagrad" else None
    edges = torch.tensor(edges_of(graph, "train")).unbind(1)
    for _ in range(rounds):
        settings = (model.step_size, model.score, model.n3, None, model.relation_prediction)
        states, squares = oracles.refactor_round(states, squares, relations.double(), edges, *settings)
        states = states.detach()
    return states


def all_scores(states, relations, score="complex"):
    """[heads, relations, tails], the mean over the list `states`."""
    heads, kinds = torch.cartesian_prod(torch.arange(len(states[0])), torch.arange(len(relations))).T
    scores = sum(oracles.scores(each.double(), relations.double(), heads, kinds, score) for each in states)
    return scores.view(len(states[0]), len(relations), -1) / len(states)


def expected_ranks(scores, graph, queries, candidates=None):
    """The mean rank and the number of negatives of each query."""
    known, results = set(edges_of(graph, "train", "valid", "test")), []
    for head, kind, tail in queries:
        row = scores[head, kind]
        others = row[[each for each in candidates or range(len(row)) if (head, kind, each) not in known]]
        results.append((1 + (others > row[tail]).sum().item() + (others == row[tail]).sum().item() / 2, len(others)))
    return np.array(results).T


def expected_mrr(scores, graph, queries, candidates=None):
    return pytest.approx(np.mean(1 / expected_ranks(scores, graph, queries, candidates)[0]), abs=1e-9)
