"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigSource = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or the name of a recipe.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
CheckpointChoice = Annotated[str, typer.Option("--checkpoint", metavar="best|last|STEP", help="Which checkpoint.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
