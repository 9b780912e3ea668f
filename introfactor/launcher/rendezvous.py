"""The ranks' first meeting: find rank 0, and learn who else is there, or who is missing."""

import json
import os
import socket
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta

import torch.distributed as dist

from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.placement import Placement
from introfactor.launcher.ports import LOOPBACK
from introfactor.launcher.roster import Member


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.03)
    return True


def open_store(placement: Placement, timeout: float) -> dist.Store:
    """Connect to the job's key-value store, which rank 0 serves, and publish its address as MASTER_ADDR and _PORT."""
    # torchrun serves a store at that address already.
    serves = placement.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if placement.size == 1:
        host, port, serves = LOOPBACK, 0, True
    elif placement.launcher == "mpi" and not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return _open_over_mpi(placement.size, timeout)
    else:
        host, port = _agreed_address(placement)
    return _serve(host, _listen(host, port), timeout) if serves else _connect(host, port, placement.rank, timeout)


def meet(store: dist.Store, me: Member, timeout: float) -> list[Member]:
    """Every rank's description of itself. Rank 0 keeps the time, and names those that did not come."""
    store.set(f"member/{me.rank}", json.dumps(asdict(me)))
    keys = [f"member/{rank}" for rank in range(me.size)]
    if me.rank == 0:
        if not wait_until(lambda: store.check(keys), timeout):
            missing = [rank for rank, key in enumerate(keys) if not store.check([key])]
            hosts = {json.loads(store.get(key))["host"] for key in keys if store.check([key])}
            raise UserError(
                f"rank(s) {', '.join(map(str, missing))} of {me.size} did not arrive within {timeout:g} s; the others "
                f"are on {', '.join(sorted(hosts))}. Check that the launcher starts {me.size} ranks and that their "
                f"nodes reach {os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}, or raise launch.timeout."
            )
        store.set("roster", f"[{','.join(store.get(key).decode() for key in keys)}]")
    elif not wait_until(lambda: store.check(["roster"]) or store.check(["reported"]), 2 * timeout):
        raise UserError(f"rank 0 did not arrive within {2 * timeout:g} s. See its log, or raise launch.timeout.")
    elif not store.check(["roster"]):
        raise UserError("another rank gave up waiting.")
    return [Member(**member) for member in json.loads(store.get("roster"))]


def _agreed_address(placement: Placement) -> tuple[str, int]:
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if placement.launcher == "srun":
        host, port = host or slurm.step_host(), port or str(slurm.step_port())
    if not host or not port or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UserError(
            f"a world of {placement.size} ranks needs rank 0's address, but MASTER_ADDR is {host or 'unset'} and "
            f"MASTER_PORT is {port or 'unset'}. Set both, or start the ranks with --ranks N or another launcher."
        )
    return LOOPBACK if host == "localhost" else host, int(port)


def _open_over_mpi(size: int, timeout: float) -> dist.Store:
    try:
        from mpi4py.MPI import COMM_WORLD
    except ImportError:
        raise UserError(
            "under mpirun the ranks find each other with mpi4py: pip install mpi4py, or give every rank "
            "MASTER_ADDR and MASTER_PORT."
        ) from None
    if COMM_WORLD.size != size:
        raise UserError(
            f"mpirun started {size} ranks, but mpi4py sees {COMM_WORLD.size}: it is linked to "
            "another MPI. Install it against this one, or give every rank MASTER_ADDR and MASTER_PORT."
        )
    hosts = COMM_WORLD.allgather(socket.gethostname())
    host = os.environ.get("MASTER_ADDR") or (hosts[0] if len(set(hosts)) > 1 else LOOPBACK)
    if COMM_WORLD.rank == 0:
        listener = _listen(host, 0)
        COMM_WORLD.bcast(listener.getsockname()[1])
        return _serve(host, listener, timeout)
    return _connect(host, COMM_WORLD.bcast(None), COMM_WORLD.rank, timeout)


def _listen(host: str, port: int) -> socket.socket:
    """Left to itself, torch's store listens on every interface, even for ranks that all share a machine."""
    try:
        if host == LOOPBACK or not socket.has_dualstack_ipv6():
            return socket.create_server((host if host == LOOPBACK else "", port), backlog=socket.SOMAXCONN)
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise UserError(
            f"rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with MASTER_PORT, "
            "or with the launcher's --master_port."
        ) from None


def _serve(host: str, listener: socket.socket, timeout: float) -> dist.Store:
    return _store(host, listener.getsockname()[1], timeout, listener.detach())


def _connect(host: str, port: int, rank: int, timeout: float) -> dist.Store:
    """torch would retry too, but seconds apart, past the timeout, and with a C++ stack trace for each attempt."""
    fault = ""

    def answers() -> bool:
        nonlocal fault
        try:
            socket.create_connection((host, port), timeout=min(timeout, 10)).close()
        except OSError as error:
            fault = error.strerror or str(error)
            return False
        return True

    if not wait_until(answers, timeout):
        raise UserError(
            f"rank {rank} on {socket.gethostname()} did not reach rank 0 at {host}:{port} within {timeout:g} s "
            f"({fault}). Check that rank 0 started, and MASTER_ADDR, or raise launch.timeout."
        )
    return _store(host, port, timeout, None)


def _store(host: str, port: int, timeout: float, listener: int | None) -> dist.Store:
    os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    store = dist.TCPStore(
        host,
        port,
        is_master=listener is not None,
        timeout=timedelta(seconds=timeout),
        wait_for_workers=False,
        master_listen_fd=listener,
    )
    # torchrun's store outlives the ranks that it restarts.
    return dist.PrefixStore(f"introfactor/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
