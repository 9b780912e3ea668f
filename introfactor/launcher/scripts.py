"""The text of a submission's two sbatch scripts."""

import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from introfactor.config import Config
from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.job_folder import JobFolder

_RESERVED = {
    "nodes": "use --nodes",
    "ntasks": "use --gpus-per-node or --ranks-per-node",
    "ntasks-per-node": "use --gpus-per-node or --ranks-per-node",
    "output": "the log goes into the run folder",
    "array": "submit each run on its own",
    "wrap": "put further commands in slurm.setup",
}
# What the CPU job takes over from slurm.options: who pays and when it may start, not what hardware to use.
_INHERITED = ("qos", "reservation", "wckey", "dependency", "begin", "export", "chdir")


@dataclass(frozen=True)
class Layout:
    nodes: int
    ranks_per_node: int
    on_gpus: bool

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


def training_script(config: Config, layout: Layout) -> str:
    hardware = {
        "nodes": layout.nodes,
        "ntasks-per-node": layout.ranks_per_node,
        "gpus-per-node": layout.ranks_per_node if layout.on_gpus else None,
        "requeue": True,
    }
    # A node's GPUs can be visible to a job that was granted none.
    lines = [] if layout.on_gpus else ["export CUDA_VISIBLE_DEVICES="]
    lines += [
        "# Starts a rank for each task through DeepSpeed, and requeues the job if time runs out before the run does.",
        f"exec {_command([sys.executable], 'launch', config)}",
    ]
    return _script("train", config, hardware, config.slurm.options, lines)


def preparing_script(config: Config, layout: Layout) -> str:
    inherited = {name: value for name, value in config.slurm.options.items() if name in _INHERITED}
    python = [*shlex.split(config.slurm.container), "python"] if config.slurm.container else [sys.executable]
    lines = [_command(python, "prepare", config)]
    if config.task == "kg":
        lines.append(f"{_command(python, 'partition', config)} --ranks {layout.ranks}")
    return _script("prepare", config, {"nodes": 1, "ntasks": 1, **inherited}, config.slurm.prepare_options, lines)


def _command(python: list[str], name: str, config: Config) -> str:
    return shlex.join([*python, "-m", "introfactor", name, str(JobFolder(config.run_dir).config)])


def _script(
    name: str, config: Config, ours: Mapping[str, object], theirs: Mapping[str, object], lines: list[str]
) -> str:
    for option in theirs.keys() & _RESERVED.keys():
        raise UserError(f"submit does not pass --{option} on to sbatch: {_RESERVED[option]}.")
    options = {
        "job-name": config.run_dir.name if name == "train" else f"{config.run_dir.name}-{name}",
        "partition": config.slurm.partition,
        "account": config.slurm.account,
        "time": config.slurm.time,
        **ours,
        "output": _literal_filename(str(JobFolder(config.run_dir).log(name))),
        "open-mode": "append",
        **theirs,
    }
    directives = [f"#SBATCH {_quote(flag)}" for flag in slurm.flags(options)]
    return "\n".join(["#!/bin/bash", *directives, "", "set -e", *config.slurm.setup, *lines, ""])


def _literal_filename(path: str) -> str:
    """SLURM expands % in a log's name, unless the name holds a backslash, which it then takes for an escape."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _quote(flag: str) -> str:
    """For sbatch's own parser, which unlike a shell's takes a backslash for an escape inside any quotes."""
    if re.search(r"[\n\r\0]", flag):
        raise UserError(f"{flag!r} holds a line break, which an sbatch script cannot carry.")
    name, _, value = flag.partition("=")
    if not re.search(r"""[\s"'\\#]""", value):
        return flag
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'{name}="{escaped}"'
