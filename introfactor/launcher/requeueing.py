"""Whether a SLURM job whose run has stopped and saved goes back into the queue."""

import os
from pathlib import Path

from introfactor.console import say
from introfactor.launcher import slurm
from introfactor.launcher.stopping import Reason

# Set by `introfactor launch`, which requeues once the ranks are gone: in a container they have no scontrol.
STOP_NOTE = "INTROFACTOR_STOP_NOTE"


def after_stop(reason: Reason) -> None:
    """For rank 0, once the checkpoint is written."""
    if STOP_NOTE in os.environ:
        Path(os.environ[STOP_NOTE]).write_text(reason.name)
    else:
        requeue_if_due(reason)


def requeue_if_due(reason: Reason) -> None:
    job = slurm.job_id()
    if job is None or reason in (Reason.FILE, Reason.INT):
        return
    # A job that is not running has been cancelled, or SLURM is requeueing it already. An interactive one cannot be.
    if slurm.job_field(job, "State") != "RUNNING" or slurm.job_field(job, "BatchFlag") != "1":
        return
    # SIGTERM to a running job is either the user's, or the start of a pre-emption's grace time.
    if reason is Reason.TERM and not slurm.job_field(job, "PreemptTime")[:1].isdigit():
        return
    if slurm.job_field(job, "Requeue") != "1":
        say(f"Job {job} may not be requeued. Submit it again to go on.")
        return
    say(f"Requeueing job {job}.")
    slurm.ask("scontrol", "requeue", job)
