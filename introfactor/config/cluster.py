"""Settings for starting ranks and for SLURM. They never change what a run computes."""

import re
import shlex
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from introfactor.config.section import Section


def _long_options(options: dict[str, str | None]) -> dict[str, str | None]:
    for name in options:
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise ValueError(f"{name!r} is not a long option without its dashes, such as mem or cpus-per-task")
    return options


Options = Annotated[dict[str, str | None], AfterValidator(_long_options)]


class LaunchSettings(Section):
    timeout: PositiveFloat = 300
    """Seconds to wait for all ranks to arrive."""
    collective_timeout: PositiveFloat = 1800
    """Seconds that a GPU waits for the others in one NCCL collective before the job fails."""
    backend: Literal["auto", "gloo"] = "auto"
    """`auto` is NCCL on GPUs and gloo on CPUs. `gloo` on GPUs is slow, but lets ranks share one."""
    threads: PositiveInt | None = None
    """Threads of each rank. Unset: OMP_NUM_THREADS, or else the rank's share of the cores."""
    time_margin: NonNegativeFloat = 120
    """Seconds before a SLURM job's time limit at which the run saves and requeues."""


class SlurmSettings(Section):
    partition: str | None = None
    """The partition of the jobs."""
    account: str | None = None
    """The account that they are charged to."""
    time: str | None = None
    """The time limit of one job, such as 4:00:00. A longer run requeues itself."""
    options: Options = Field(default_factory=dict)
    """Other sbatch options of the training job, by long name. `true` gives a flag, and `null` removes an option."""
    prepare_options: Options = Field(default_factory=dict)
    """sbatch options of the CPU job that prepares the data, such as another `partition`."""
    srun_options: Options = Field(default_factory=dict)
    """Options of the srun that starts the ranks, such as `cpu-bind`."""
    setup: list[str] = Field(default_factory=list)
    """Shell lines that each job runs first, such as `module load cuda`."""
    container: str | None = None
    """A command that each rank's `python` runs under, such as `apptainer exec --nv image.sif`."""

    @field_validator("container")
    @classmethod
    def _is_a_command(cls, command: str | None) -> str | None:
        shlex.split(command or "")
        return command
