"""The examples run as they stand, and their models learn."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def test_each_public_layer_has_an_example():
    text = "".join(path.read_text() for path in EXAMPLES)
    assert all(f"from introfactor import {layer}" in text for layer in ("IntrospectiveAttention", "ReFactorConv"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_learns_its_task(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.8
