"""Commands that read a run."""

import json
from typing import Annotated

import typer

from introfactor.cli.arguments import AsJson, CheckpointChoice, RunFolder
from introfactor.launcher import join_if_launched
from introfactor.runs import Run

commands = typer.Typer()


@commands.command("eval")
def evaluate(
    run: RunFolder,
    split: Annotated[str | None, typer.Option(help="valid or test.")] = None,
    checkpoint: CheckpointChoice = "best",
    as_json: AsJson = False,
) -> None:
    """Measure a run on held-out data."""
    Run(run).config()
    from introfactor import load

    with join_if_launched() as world:
        scores = load(run, checkpoint, world).evaluate(*([split] if split else []))
        if world.is_first:
            print(json.dumps(scores) if as_json else "\n".join(f"{name}: {value:g}" for name, value in scores.items()))
