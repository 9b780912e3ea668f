"""Measure the tables of docs/benchmarks.md, on the GPU if there is one. Keep the machine otherwise idle."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

ON_GPU = ["lm", "kg", "attention"]
ON_CPU = [*ON_GPU, "pykeen", "ranks", "start", "growth", "race"]
LONG = ["scale", "text", "ablation"]


def main(
    parts: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(ON_CPU + LONG)} and plot. Unset: those of speed.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Put the tables into the page.")] = False,
    fb15k_237: Annotated[str, typer.Option(metavar="PATH", help="A copy, for race.")] = "fb15k-237",
    shakespeare: Annotated[str, typer.Option(metavar="PATH", help="A copy, for ablation.")] = "shakespeare",
) -> None:
    # Not at the top, where the fresh processes whose memory is measured would import torch too.
    import torch

    from benchmarks import ablation, attention, commands, growth, kg_step, large_graph, lm_step, plot, race, tables
    from benchmarks.timing import DEVICE
    from introfactor.training.allocator import keep_freed_memory

    runs: dict[str, Callable[[Path], None]] = {
        "lm": lm_step.main,
        "kg": kg_step.main,
        "attention": lambda _: attention.main(),
        "pykeen": kg_step.beside_pykeen,
        "ranks": commands.two_ranks,
        "start": commands.start_up,
        "growth": growth.main,
        "race": lambda _: race.main(fb15k_237),
        "scale": large_graph.main,
        "text": growth.tokenising,
        "ablation": lambda _: ablation.main(shakespeare),
    }
    if unknown := set(parts or ()) - {*runs, "plot"}:
        raise typer.BadParameter(f"there is no part {unknown.pop()}")
    keep_freed_memory()  # As training does, so that the peers have the same allocator.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        for part in parts or (ON_GPU if DEVICE.type == "cuda" else ON_CPU):
            if part == "plot":
                plot.main()
                continue
            with tables.table(part, write):
                runs[part](Path(folder))
            torch.cuda.empty_cache()


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(help=__doc__)(main)
    app()
