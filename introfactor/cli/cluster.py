import json
from typing import Annotated, Any

import typer

from introfactor.cli.arguments import AsJson, ConfigSource, Overrides, RunFolder
from introfactor.errors import UserError

commands = typer.Typer()


@commands.command()
def submit(
    source: ConfigSource,
    overrides: Overrides = None,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes to train on.")] = 1,
    gpus_per_node: Annotated[int | None, typer.Option(min=1, help="GPUs on each node, with a rank for each.")] = None,
    ranks_per_node: Annotated[int | None, typer.Option(min=1, help="Ranks on each node, without GPUs.")] = None,
    partition: Annotated[str | None, typer.Option(help="The SLURM partition.")] = None,
    account: Annotated[str | None, typer.Option(help="The SLURM account.")] = None,
    time: Annotated[str | None, typer.Option(help="One job's time limit. A longer run requeues itself.")] = None,
    sbatch: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="Any other sbatch option. Repeatable.")
    ] = None,
    setup: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="A shell line to run first. Repeatable.")
    ] = None,
    profile: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="A cluster profile.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the script, and change nothing.")] = False,
) -> None:
    """Queue a run on a SLURM cluster, and print its job id."""
    from introfactor.config import load_config
    from introfactor.launcher import submission
    from introfactor.launcher.profiles import apply_profile, overlay
    from introfactor.launcher.scripts import Layout

    config = apply_profile(load_config(source, overrides or []), profile, overrides or [])
    per_node = gpus_per_node or ranks_per_node
    if per_node is None or (gpus_per_node and ranks_per_node):
        raise UserError("give either --gpus-per-node G, or --ranks-per-node R for a job without GPUs.")
    named = {"partition": partition, "account": account, "time": time}
    pairs = [option.removeprefix("--").partition("=") for option in sbatch or []]
    given = {
        **{name: value for name, value in named.items() if value is not None},
        "options": {name: value if equals else "true" for name, equals, value in pairs},
        "setup": [*config.slurm.setup, *(setup or [])],
    }
    config = overlay(config, {"slurm": given}, "--sbatch")
    submission.submit(config, Layout(nodes, per_node, on_gpus=bool(gpus_per_node)), dry_run)


@commands.command()
def launch(source: ConfigSource, overrides: Overrides = None) -> None:
    """In an sbatch script: train with a rank for each task."""
    from introfactor.config import load_config
    from introfactor.launcher import allocation

    raise typer.Exit(allocation.launch(load_config(source, overrides or [])))


@commands.command()
def status(run: RunFolder, as_json: AsJson = False) -> None:
    """Show a run's state, progress and SLURM job."""
    from introfactor.launcher.status import read_status, status_rows

    found = read_status(run)
    _show(found, status_rows(found), as_json)


@commands.command()
def doctor(
    ranks: Annotated[int | None, typer.Option(min=1, help="Start this many ranks on this machine.")] = None,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds to wait for all ranks to arrive.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Show versions and devices, and time the ranks' network."""
    from introfactor.config.cluster import LaunchSettings
    from introfactor.launcher import first_rank_speaks, join_if_launched, spread

    with first_rank_speaks():
        spread(ranks)
    with join_if_launched(LaunchSettings(timeout=timeout)) as world:
        from introfactor.launcher.doctor import examine, report_rows

        report = examine(world)
        if world.is_first:
            _show(report, report_rows(report), as_json)


def _show(result: dict[str, Any], rows: list[tuple[str, str]], as_json: bool) -> None:
    width = max(len(name) for name, _ in rows)
    print(json.dumps(result) if as_json else "\n".join(f"{name:{width}}  {value}" for name, value in rows))
