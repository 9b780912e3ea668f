"""Public data sets, which lie beside the repository and not in it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_data(name):
    """The path of ../shared/data/NAME. Skips the test where it is absent."""
    path = ROOT / name
    if not path.exists():
        pytest.skip(f"needs the public data set ../shared/data/{name}, which is not part of the repository")
    return path
