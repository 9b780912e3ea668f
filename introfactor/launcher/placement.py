"""Which rank this process is, by the variables that its launcher set."""

import os
from dataclasses import dataclass
from typing import Literal

from introfactor.errors import UserError

# SLURM numbers its batch and interactive shells from here up. They are steps, but not ranks.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


@dataclass(frozen=True)
class Placement:
    """`env` is any launcher that sets RANK: `--ranks`, deepspeed, torchrun, or the user."""

    launcher: Literal["env", "mpi", "srun", "none"]
    rank: int = 0
    size: int = 1


def find_placement() -> Placement:
    # The innermost launcher comes first: torchrun's and mpirun's ranks inherit one SLURM_PROCID between them.
    if "RANK" in os.environ:
        return _read("env", "RANK", "WORLD_SIZE")
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        return _read("mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    # MPICH's and Intel's mpirun. srun sets PMI_RANK too, but not this.
    if "MPI_LOCALRANKID" in os.environ:
        return _read("mpi", "PMI_RANK", "PMI_SIZE")
    if in_slurm_step():
        return _read("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    return Placement("none")


def in_slurm_step() -> bool:
    return "SLURM_STEP_NUM_TASKS" in os.environ and 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < _FIRST_SPECIAL_STEP


def _read(launcher: Literal["env", "mpi", "srun"], rank_name: str, size_name: str) -> Placement:
    rank, size = os.environ.get(rank_name, "unset"), os.environ.get(size_name, "unset")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UserError(
            f"{rank_name} is {rank} and {size_name} is {size}, which is no rank of any world. "
            "Unset both, or let a launcher set them."
        )
    return Placement(launcher, int(rank), int(size))
