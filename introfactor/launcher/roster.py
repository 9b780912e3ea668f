"""What each rank tells the others about itself, and what follows from the whole list: its GPU, cores and sanity."""

import os
from dataclasses import dataclass

from introfactor.errors import UserError
from introfactor.launcher.placement import Placement, in_slurm_step


@dataclass(frozen=True)
class Member:
    rank: int
    size: int
    host: str
    gpus: list[str]
    """The UUIDs of the GPUs that it sees. Indices would not do: under --gpus-per-task every rank's is 0."""
    cores: list[int]
    slurm_task: str | None


def check_world(roster: list[Member], placement: Placement) -> None:
    """Refuse a world whose ranks disagree with each other, or with what SLURM allocated."""
    first = roster[0]
    for member in roster:
        if member.size != first.size:
            raise UserError(
                f"rank 0 expects {first.size} ranks, but rank {member.rank} on {member.host} expects {member.size}. "
                "Give every node the same WORLD_SIZE."
            )
        if bool(member.gpus) != bool(first.gpus):
            blind = first if member.gpus else member
            raise UserError(f"rank {blind.rank} on {blind.host} sees no GPU, but others do. Run nvidia-smi there.")
    if placement.rank > 0:
        return
    if not in_slurm_step():
        nodes, hosts = int(os.environ.get("SLURM_JOB_NUM_NODES", 1)), len({member.host for member in roster})
        if hosts < nodes:
            raise UserError(
                f"the SLURM job has {nodes} nodes, but this world of {first.size} rank(s) is on {hosts} of them. Use "
                "`introfactor launch` or `srun introfactor train`, or `srun --nodes=1` if one node is what you meant."
            )
    elif placement.launcher != "mpi":
        tasks, seen = int(os.environ["SLURM_STEP_NUM_TASKS"]), len({member.slurm_task for member in roster})
        if seen < tasks:
            raise UserError(
                f"srun started {tasks} tasks, but this world of {first.size} rank(s) holds {seen} of them, so each "
                "would train alone. Unset RANK and WORLD_SIZE, or give the inner launcher all the nodes."
            )


def local_index(roster: list[Member], rank: int, may_share: bool) -> int:
    """The index of this rank's GPU among those that it sees; without GPUs, its place among its node's ranks."""
    me = roster[rank]
    peers = [member.rank for member in roster if (member.host, member.gpus) == (me.host, me.gpus)]
    if me.gpus and len(peers) > len(me.gpus) and not may_share:
        raise UserError(
            f"{len(peers)} ranks on {me.host} have {len(me.gpus)} GPU(s) between them. Start one rank for each GPU, "
            "or set CUDA_VISIBLE_DEVICES= to use CPUs, or launch.backend=gloo to let ranks share a GPU."
        )
    return peers.index(rank) % (len(me.gpus) or len(peers))


def core_share(roster: list[Member], rank: int, limit: int) -> int:
    """This rank's part of the cores that it may run on, of which at most `limit` are worth using."""
    me = roster[rank]
    sharers = sum(member.host == me.host and not set(member.cores).isdisjoint(me.cores) for member in roster)
    share = max(1, min(len(me.cores), limit) // sharers)
    # A cluster that does not bind tasks to cores still says how many are theirs.
    return min(
        share, int(os.environ.get("SLURM_CPUS_ON_NODE", share)), int(os.environ.get("SLURM_CPUS_PER_TASK", share))
    )
