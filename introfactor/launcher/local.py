"""`--ranks N`: start the ranks on this machine, pass signals on, and leave none behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from types import FrameType

from introfactor.console import say
from introfactor.errors import UserError
from introfactor.launcher.orphans import PARENT
from introfactor.launcher.placement import find_placement
from introfactor.launcher.ports import LOOPBACK, reserve_port
from introfactor.launcher.stopping import STOP_SIGNALS


def spread(ranks: int | None) -> None:
    """Honour a command's `--ranks`: return in each rank. A process that had to start them exits with their status."""
    placement = find_placement()
    if ranks is None or ranks == placement.size:
        return
    if placement.size > 1:
        raise UserError(f"--ranks is {ranks}, but a launcher has already started {placement.size}. Leave --ranks out.")
    sys.exit(start_ranks(ranks, ["-m", "introfactor", *sys.argv[1:]]))


def start_ranks(ranks: int, arguments: Sequence[str]) -> int:
    """Run `python ARGUMENTS` as that many ranks. The status is 0, or that of the first to fail, which ends the rest."""
    processes: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def pass_on(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        for process in processes:
            # A terminal sends Ctrl-C to the ranks as well, and they would take a second one to mean "do not save".
            process.send_signal(signal.SIGTERM if number == signal.SIGINT else number)

    handlers = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
    try:
        with reserve_port() as port:
            shared = {"WORLD_SIZE": ranks, "MASTER_ADDR": LOOPBACK, "MASTER_PORT": port, PARENT: os.getpid()}
            for rank in range(ranks):
                own = {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}
                processes.append(subprocess.Popen([sys.executable, *arguments], env=os.environ | own))
            return _first_failure(processes, received)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _first_failure(processes: list[subprocess.Popen[bytes]], received: list[int]) -> int:
    while True:
        statuses = [process.poll() for process in processes]
        for rank, status in enumerate(statuses):
            if status and status < 0 and received and status != -signal.SIGKILL:
                return 128 + received[0]  # the user's own signal came before there was anything to save
            if status and status < 0:
                hint = " The system does that when memory runs out." if status == -signal.SIGKILL else ""
                say(f"error: rank {rank} was killed by {signal.Signals(-status).name}.{hint}")
                return 128 - status
        if any(statuses) or None not in statuses:
            return max(status or 0 for status in statuses)
        time.sleep(0.02)
