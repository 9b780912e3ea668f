"""One rank of `introfactor train`, from its start to what follows a stop."""

import os
import time

from introfactor.config import Config
from introfactor.console import say
from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.joining import join
from introfactor.launcher.requeueing import after_stop
from introfactor.launcher.stopping import Reason, StopFlag


def run_rank(config: Config) -> None:
    stop = StopFlag()
    with join(config.launch) as world:
        from introfactor.training import train

        if world.is_first:
            stop.file = config.run_dir / "STOP"
            stop.deadline = _deadline(config.launch.time_margin)
            if world.device.type == "cpu" and int(os.environ.get("SLURM_GPUS_ON_NODE", 0)):
                say("SLURM granted GPUs, but torch sees none, so this run is on CPUs. See `introfactor doctor`.")
        if train(config, world, stop):
            return
        reasons = set().union(*world.gather(stop.reasons))
    if stop.file is not None:
        reason = Reason.foremost(reasons)
        say(f"The stop came from {reason}.")
        if reason is Reason.FILE:
            stop.file.unlink(missing_ok=True)
        after_stop(reason)


def _deadline(margin: float) -> float | None:
    try:
        end = slurm.end_time() if slurm.job_id() else None
    except UserError as error:
        say(f"The job's time limit is unknown, so the run will not stop ahead of it: {error}")
        return None
    # A short job keeps half of its time for training.
    return end and end - min(margin, (end - time.time()) / 2)
