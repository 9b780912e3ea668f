"""What it means for two runs to match."""

import json

import pytest
import torch

from introfactor.runs import Run
from introfactor.runs.checkpoints import read_all
from tests.oracles import relative_error


def lines(folder, key="loss"):
    everything = map(json.loads, Run(folder).metrics_file.read_text().splitlines())
    return [line for line in everything if key in line]


def tensors(folder, step=None):
    run = Run(folder)
    return read_all(run.checkpoint_folder(step or run.checkpoint_steps()[-1]))


def assert_matches(folder, reference, loss=1e-5, rest=1e-3):
    """The losses, the gradient norms, the weights, and the optimiser's state, which is made of the gradients."""
    for key, tolerance in (("step", 0), ("learning_rate", 0), ("loss", loss), ("grad_norm", rest)):
        found, expected = ([line[key] for line in lines(each)] for each in (folder, reference))
        assert found == pytest.approx(
            expected, rel=0 if key == "loss" else tolerance, abs=tolerance if key == "loss" else 0
        ), key
    found, expected = tensors(folder), tensors(reference)
    assert found.keys() == expected.keys()
    errors = {name: relative_error(found[name], expected[name]) for name in expected}
    assert {name: error for name, error in errors.items() if not error <= rest} == {}


def assert_identical(folder, reference):
    """Bit for bit on a CPU. A GPU's atomic sums come in any order, so there the runs need only match."""
    if torch.cuda.is_available():
        assert_matches(folder, reference)
    else:
        assert_matches(folder, reference, loss=0, rest=0)
