"""The figures of docs/benchmarks.md. Run one command at a time, on an otherwise idle machine."""

import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import ablation, attention, commands, kg_step, large_graph, lm_step
from benchmarks.timing import DEVICE
from introfactor.training.allocator import keep_freed_memory

app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for generated data, which is also the cache."""
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else platform.machine()
    print(f"{hardware}, {torch.get_num_threads()} thread(s), torch {torch.__version__}")
    keep_freed_memory()  # As training does, so that the peers have the same allocator.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        yield Path(folder)


@app.command()
def speed(
    parts: Annotated[list[str] | None, typer.Argument(help="Any of attention, kg, lm, ranks and start.")] = None,
) -> None:
    """Steps and layers beside their peers, on the GPU if there is one."""
    with scratch() as folder:
        runs = {"attention": attention.main, "kg": lambda: kg_step.main(folder), "lm": lambda: lm_step.main(folder)}
        if DEVICE.type == "cpu":
            runs |= {"ranks": lambda: commands.two_ranks(folder), "start": lambda: commands.start_up(folder)}
        for part in parts or runs:
            runs[part]()
            torch.cuda.empty_cache()


@app.command()
def scale(entities: int = 10_000_000) -> None:
    """Memory, step time and traffic on two CPU ranks, with ten triples an entity. Linux only."""
    with scratch() as folder:
        large_graph.main(folder, entities)


@app.command("ablation")
def compare_attentions(overrides: Annotated[list[str] | None, typer.Argument()] = None, at_once: int = 1) -> None:
    """Twelve runs of the shakespeare recipe, each on one thread, `at-once` at a time."""
    ablation.main(overrides or [], at_once)


app()
