"""Run functions on several ranks. A launch costs seconds, so each one takes many cases."""

import hashlib
import importlib
import os
import pickle
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from introfactor.config import load_config
from introfactor.config.cluster import LaunchSettings
from introfactor.errors import UserError
from introfactor.launcher import join, start_ranks


def run_on_ranks(ranks, cases):
    """`cases` maps a name to (function, *arguments); each function is called as function(world, *arguments).

    Returns each case's list of results, one a rank. An exception ends the launch, since the others would hang.
    """
    calls = {name: (function.__module__, function.__name__, rest) for name, (function, *rest) in cases.items()}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "cases"
        file.write_bytes(pickle.dumps(calls))
        assert start_ranks(ranks, ["-m", "tests.ranks", str(file)]) == 0
        return pickle.loads(file.read_bytes())


def train_recipe(world, recipe, overrides, stop_at=None):
    """Train, stopping at this start's `stop_at`-th step. Returns whether it finished, or the UserError's text."""
    from introfactor.training import train

    calls = iter(range(1, 10**9))
    try:
        return train(
            load_config(recipe, overrides), world, lambda: next(calls) == stop_at and world.rank == world.size - 1
        )
    except UserError as error:
        return str(error)


class Runs:
    """Many runs of one recipe, in one launch for each number of ranks, fewest first."""

    def __init__(self, root, recipe, settings):
        self.root, self.recipe, self.settings, self.cases = root, recipe, settings, defaultdict(dict)

    def folder(self, *name):
        return self.root / hashlib.sha1(repr(name).encode()).hexdigest()[:12]

    def add(self, ranks, name, settings, stop_at=None):
        overrides = [*f"{self.settings} {settings}".split(), f"run_dir={self.folder(*name)}"]
        self.cases[ranks][name, stop_at] = (train_recipe, self.recipe, overrides, stop_at)

    def launch(self):
        self.results = {ranks: run_on_ranks(ranks, self.cases[ranks]) for ranks in sorted(self.cases)}
        return self

    def finished(self, ranks, *name):
        assert self.results[ranks][name, None] == [True] * ranks
        return self.folder(*name)


def main(file):
    import torch

    calls, results = pickle.loads(file.read_bytes()), {}
    # With fewer GPUs than ranks, gloo lets the ranks share them.
    sharing = 0 < torch.cuda.device_count() < int(os.environ["WORLD_SIZE"])
    with join(LaunchSettings(backend="gloo" if sharing else "auto", threads=1)) as world:
        for name, (module, function, arguments) in calls.items():
            print(f"case {name}", file=sys.stderr)
            results[name] = world.gather(getattr(importlib.import_module(module), function)(world, *arguments))
        if world.is_first:
            file.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
