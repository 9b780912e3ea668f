"""What users type. A command imports its libraries when it runs, so that `--help` and mistakes answer at once."""

import sys

import typer

from introfactor.cli import cluster, data, generation, inference, planning, training
from introfactor.console import say
from introfactor.errors import UserError

app = typer.Typer(
    help="Train introspective-attention language models and ReFactor GNNs, from a laptop to a SLURM cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (training, cluster, inference, generation, data, planning):
    app.add_typer(module.commands)


def main() -> None:
    # DeepSpeed's launcher puts --local_rank=K before the command; LOCAL_RANK says the same.
    arguments = [argument for argument in sys.argv[1:] if not argument.startswith("--local_rank=")]
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # Labels print as typed, in any locale.
    try:
        app(arguments, prog_name="introfactor")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
