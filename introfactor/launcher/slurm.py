"""What a process inside a SLURM job asks of SLURM, and the one way in which its commands are run."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from introfactor.errors import UserError
from introfactor.launcher.ports import LOOPBACK

_COMPILE_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH")


def ask(*command: str, env: Mapping[str, str] | None = None) -> str:
    """The output of one of SLURM's commands."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL, env=env)
    except FileNotFoundError:
        raise UserError(f"{command[0]} is not on the PATH. Run this on a SLURM cluster's login node.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} got no answer from SLURM in two minutes.") from None
    if done.returncode:
        raise UserError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def step_host() -> str:
    """The address of the step's first node, which holds its task 0."""
    if os.environ["SLURM_STEP_NUM_NODES"] == "1":
        return LOOPBACK
    # The first name of a list such as rack[3-4]n[07,09],other. `scontrol show hostnames` is not in every container.
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]


def step_port() -> int:
    """A port that every task can work out alone: under the range that Linux hands out, and apart for nearby jobs."""
    return 15000 + (int(os.environ["SLURM_JOB_ID"]) * 37 + int(os.environ["SLURM_STEP_ID"])) % 14009


def end_time() -> float | None:
    """When this job's time limit falls, in seconds since the epoch."""
    if "SLURM_JOB_END_TIME" in os.environ:  # SLURM sets it from 23.02 on
        return float(os.environ["SLURM_JOB_END_TIME"])
    left = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", job_field(os.environ["SLURM_JOB_ID"], "TimeLeft"))
    if left is None:  # UNLIMITED
        return None
    return time.time() + sum(
        int(part or 0) * unit for part, unit in zip(left.groups(), (86400, 3600, 60, 1), strict=True)
    )


def job_field(job: str, field: str) -> str:
    return ask("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={field}:").partition("\n")[0]


def job_state(job: str) -> str | None:
    """None for a job that ended so long ago that SLURM has forgotten it."""
    try:
        return job_field(job, "State") or None
    except UserError as error:
        if "Invalid job id" in str(error):
            return None
        raise


def flags(options: Mapping[str, object]) -> list[str]:
    """Options by long name, as sbatch and srun take them."""
    given = {name: str(value) for name, value in options.items() if value is not None and str(value).lower() != "false"}
    return [f"--{name}" if value.lower() == "true" else f"--{name}={value}" for name, value in given.items()]


def keep_compile_caches_on_node() -> None:
    """They default to the home folder, which on a cluster is shared, slow to lock, and may be read-only."""
    if job_id() is None:
        return
    folder = Path(tempfile.gettempdir()) / f"introfactor-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UserError(f"{folder} is for your compiled kernels, but belongs to another user. Set TMPDIR.")
    for name in _COMPILE_CACHES:
        os.environ.setdefault(name, str(folder / name.lower()))
