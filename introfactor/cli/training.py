from typing import Annotated

import typer

from introfactor.cli.arguments import ConfigSource, Overrides

commands = typer.Typer()


@commands.command()
def train(
    source: ConfigSource,
    overrides: Overrides = None,
    ranks: Annotated[int | None, typer.Option(min=1, help="Start this many ranks on this machine.")] = None,
) -> None:
    """Train a model, or resume its run."""
    from introfactor.config import load_config
    from introfactor.launcher import first_rank_speaks, spread
    from introfactor.launcher.placement import find_placement
    from introfactor.launcher.rank import run_rank
    from introfactor.runs import Run

    with first_rank_speaks():
        config = load_config(source, overrides or [])
        config.check_ranks(ranks or find_placement().size)
        Run(config.run_dir).check_resumable(config)
        spread(ranks)
    run_rank(config)
