"""From a started process to a `World`: its rank, device, threads and process groups."""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from introfactor.config.cluster import LaunchSettings
from introfactor.launcher import slurm
from introfactor.launcher.failures import leave
from introfactor.launcher.orphans import watch_launcher
from introfactor.launcher.placement import Placement, find_placement
from introfactor.launcher.roster import Member, check_world, core_share, local_index

if TYPE_CHECKING:
    from torch.distributed import Store

    from introfactor.parallel.world import World

# Ranks wait on gloo while one of them prepares data. A dead peer closes its socket, and is noticed at once anyway.
_HOST_TIMEOUT = timedelta(days=1)
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
_EXPORTED = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT", *_INTERFACES)


@contextmanager
def join(settings: LaunchSettings | None = None) -> Iterator[World]:
    """Meet the other ranks, if any, and set up torch.distributed for the length of the block.

    With several ranks, an exception in the block is reported by the first rank to have it, and ends the process.
    """
    settings = settings or LaunchSettings()
    placement = find_placement()
    watch_launcher()
    slurm.keep_compile_caches_on_node()
    import torch.distributed as dist

    from introfactor.launcher.rendezvous import open_store

    before = {name: os.environ.get(name) for name in _EXPORTED}
    store = open_store(placement, settings.timeout)
    try:
        world = _form_world(store, placement, settings)
        yield world
        # Rank 0 serves the store, so it must not leave while another still needs it.
        world.any(False)
        # gloo's threads need the GIL to free their last tensors, and abort the process if they ask for it while the
        # interpreter shuts down (pytorch#179291). Nothing waits for them, so give them a turn.
        time.sleep(0.1)
    except Exception as error:
        if placement.size > 1:
            leave(error, placement, store)
        raise
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        # Or a process started from this one would take itself for a rank.
        for name in _EXPORTED:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


@contextmanager
def join_if_launched(settings: LaunchSettings | None = None) -> Iterator[World]:
    """`join` for one of several ranks. A lone process gets the best device, and no process group."""
    if find_placement().size > 1:
        with join(settings) as world:
            yield world
        return
    from introfactor.parallel.world import World

    yield World.alone()


def _form_world(store: Store, placement: Placement, settings: LaunchSettings) -> World:
    import torch
    import torch.distributed as dist

    from introfactor.launcher.rendezvous import meet
    from introfactor.parallel.world import World

    rank, size = placement.rank, placement.size
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [str(torch.cuda.get_device_properties(index).uuid) for index in range(count)]
    cores = sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))
    me = Member(rank, size, socket.gethostname(), gpus, cores, os.environ.get("SLURM_PROCID"))
    roster = meet(store, me, settings.timeout)
    check_world(roster, placement)

    if settings.threads or "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(settings.threads or core_share(roster, rank, torch.get_num_threads()))
    index = local_index(roster, rank, may_share=settings.backend == "gloo")
    # DeepSpeed's engine takes LOCAL_RANK for the index of its device.
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK=str(index))
    # It also insists that this agrees, which it does not where each rank is shown only its own GPU.
    os.environ.pop("OMPI_COMM_WORLD_LOCAL_RANK", None)
    if all(member.host == me.host for member in roster):
        for name in _INTERFACES:
            os.environ.setdefault(name, socket.if_indextoname(1))  # loopback

    device = torch.device("cuda", index) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    if not gpus or settings.backend == "gloo":
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_HOST_TIMEOUT)
        return World(rank, size, device, None, _HOST_TIMEOUT)
    timeout = timedelta(seconds=settings.collective_timeout)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=size, timeout=timeout, device_id=device)
    return World(rank, size, device, dist.new_group(backend="gloo", timeout=_HOST_TIMEOUT), timeout)
