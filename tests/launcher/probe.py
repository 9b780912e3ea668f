"""A rank that joins its world and then does what its argument says."""

import json
import os
import signal
import socket
import sys
import time

import psutil

from introfactor.config.cluster import LaunchSettings
from introfactor.errors import UserError
from introfactor.launcher import join


def describe(world):
    listening = [one.laddr.ip for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN]
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT", "CUDA_VISIBLE_DEVICES", "TRITON_CACHE_DIR")
    ranks = world.gather({"host": socket.gethostname(), "listening": listening, **{n: os.getenv(n) for n in names}})
    if world.is_first:
        print(json.dumps(ranks), flush=True)


def main(action, timeout=300):
    with join(LaunchSettings(timeout=timeout)) as world:
        is_last = world.rank == world.size - 1
        if action == "crash" and is_last:
            raise ZeroDivisionError("the real cause")
        if action == "crash-first" and world.is_first:
            raise ZeroDivisionError("the real cause")
        if action == "die" and is_last:
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "refuse":
            raise UserError("the same mistake on every rank")
        describe(world)
        if action == "linger":
            world.once(lambda: time.sleep(1000))


try:
    main(*sys.argv[1:])
except UserError as error:
    sys.exit(f"error: {error}")
