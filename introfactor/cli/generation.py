"""Text from a language model's run."""

from typing import Annotated

import typer

from introfactor.cli.arguments import CheckpointChoice, RunFolder
from introfactor.errors import UserError

commands = typer.Typer()


@commands.command()
def generate(
    run: RunFolder,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="The text to continue. Unset: a new document.")] = "",
    max_tokens: Annotated[int, typer.Option(min=1, help="Stop after this many tokens.")] = 256,
    temperature: Annotated[float, typer.Option(min=0, help="0 always takes the likeliest token.")] = 1,
    top_k: Annotated[int | None, typer.Option(min=1, help="Draw from this many of the likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="Draw from the likeliest tokens that sum to this.")] = 1,
    seed: Annotated[int | None, typer.Option(min=0, help="Unset: another text each time.")] = None,
    checkpoint: CheckpointChoice = "best",
) -> None:
    """Print a prompt, and then its continuation as it is drawn."""
    from introfactor.runs import Run

    if Run(run).config().task != "lm":
        raise UserError(f"{run} is a graph model's run, which writes no text. Use `introfactor predict`.")
    from introfactor import load

    model = load(run, checkpoint)
    pieces = model.stream(prompt, max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
    print(prompt, end="", flush=True)
    for piece in pieces:
        print(piece, end="", flush=True)
    print()
