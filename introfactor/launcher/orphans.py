"""A rank never outlives the launcher that started it. srun and mpirun see to that themselves."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

PARENT = "INTROFACTOR_PARENT"


def watch_launcher() -> None:
    """End this rank if its parent is killed outright."""
    # Of `--ranks`, torchrun and deepspeed.
    if {PARENT, "TORCHELASTIC_RUN_ID", "CROSS_RANK"} & os.environ.keys():
        parent = int(os.environ.get(PARENT, os.getppid()))
        threading.Thread(target=_watch, args=(parent,), name="launcher-watch", daemon=True).start()


def _watch(parent: int) -> None:
    with suppress(psutil.NoSuchProcess):
        # The `deepspeed` command is the parent's parent. It dies of SIGTERM without passing it on, so do that for it.
        wrapper = psutil.Process(parent).ppid() if "CROSS_RANK" in os.environ else None
        while os.getppid() == parent:
            if wrapper is not None and psutil.Process(parent).ppid() != wrapper:
                wrapper = None
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
    os._exit(1)
