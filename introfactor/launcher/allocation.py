"""`introfactor launch`: inside a SLURM job, start a rank for each task, pass stops on, and requeue."""

import os
import shlex
import signal
import subprocess
from pathlib import Path
from types import FrameType

from introfactor.config import Config, dump_config
from introfactor.console import say
from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.job_folder import JobFolder
from introfactor.launcher.placement import find_placement
from introfactor.launcher.ports import reserve_port
from introfactor.launcher.requeueing import STOP_NOTE, requeue_if_due
from introfactor.launcher.stopping import STOP_SIGNALS, Reason
from introfactor.runs import Run

# DeepSpeed always starts its own python, so that python hands over to the container.
_HAND_OVER = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def launch(config: Config) -> int:
    """Train on the whole allocation. Returns the job's exit status."""
    job, ranks = _allocation()
    config.check_ranks(ranks)
    folder = JobFolder(config.run_dir)
    # A requeued job goes on with the settings that it began with, whatever has become of their file.
    settings = folder.path / f"job-{job}.yaml"
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    if not (restarts and settings.exists()):
        run = Run(config.run_dir)
        run.check_resumable(config)
        folder.create()
        settings.write_text(dump_config(config), encoding="utf-8")
        if not run.is_locked():
            folder.record(job)
    restart = f", restart {restarts}" if restarts else ""
    say(f"Job {job}{restart}: {ranks} rank(s) on {os.environ['SLURM_JOB_NODELIST']}.")

    note = folder.path / f"job-{job}.stopped"
    note.unlink(missing_ok=True)
    status, reasons = _run_ranks(config, ranks, settings, note)
    if status == 0 and note.exists():
        reasons.add(Reason[note.read_text()])
        note.unlink()
        requeue_if_due(Reason.foremost(reasons))
    return status


def _allocation() -> tuple[str, int]:
    job = slurm.job_id()
    if job is None:
        raise UserError("launch runs inside a SLURM job. Elsewhere use `introfactor submit`, or `introfactor train`.")
    if find_placement().size > 1:
        raise UserError("launch calls srun itself. Run it once, or run `introfactor train` under your launcher.")
    if "SLURM_NTASKS" not in os.environ:
        raise UserError(
            "the job does not say how many ranks to start. Give sbatch --ntasks-per-node, one for each GPU."
        )
    return job, int(os.environ["SLURM_NTASKS"])


def _run_ranks(config: Config, ranks: int, settings: Path, note: Path) -> tuple[int, set[Reason]]:
    """srun's status, and the reasons to stop that this process was given meanwhile."""
    environment = os.environ | {STOP_NOTE: str(note)}
    reasons: set[Reason] = set()
    srun: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _frame: FrameType | None) -> None:
        reasons.add(Reason.of_signal(number))
        if srun is not None:
            # srun forwards this one. It answers SIGTERM by killing the ranks.
            srun.send_signal(signal.SIGUSR1)

    for number in STOP_SIGNALS:
        signal.signal(number, pass_on)
    if end := slurm.end_time():
        environment["SLURM_JOB_END_TIME"] = str(int(end))
    command = _srun_command(config, ranks, ["-m", "introfactor", "train", str(settings)])
    if reasons:
        note.write_text(Reason.foremost(reasons).name)
        return 0, reasons
    with reserve_port() as port:
        # A batch script runs on rank 0's node. From a login node, the port would be free on the wrong machine.
        if "SLURMD_NODENAME" in os.environ:
            environment.setdefault("MASTER_PORT", str(port))
        srun = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
        status = srun.wait()
    return status if status >= 0 else 128 - status, reasons


def _srun_command(config: Config, ranks: int, arguments: list[str]) -> list[str]:
    """DeepSpeed's SLURM launch, which needs no ssh and leaves CUDA_VISIBLE_DEVICES as SLURM set it.

    Its `deepspeed` wrapper is left out: that dies of the signals that mean "save", exits 0 when srun is killed, and
    copies variables such as MLFLOW_TRACKING_PASSWORD onto srun's command line.
    """
    slurm.keep_compile_caches_on_node()
    os.environ["DS_ACCELERATOR"] = "cpu"  # this process has no use for a GPU
    from deepspeed.launcher.multinode_runner import SlurmRunner
    from deepspeed.launcher.runner import parse_args

    if config.slurm.container:
        arguments = ["-c", _HAND_OVER, *shlex.split(config.slurm.container), "python", "-u", *arguments]
    # Some versions of srun do not inherit the job's --cpus-per-task.
    options = {
        "kill-on-bad-exit": 1,
        "cpus-per-task": os.environ.get("SLURM_CPUS_PER_TASK"),
        **config.slurm.srun_options,
    }
    parsed = parse_args(["--launcher=slurm", f"--launcher_args={shlex.join(slurm.flags(options))}", "--", *arguments])
    slots = {os.environ["SLURM_JOB_NODELIST"]: list(range(ranks))}
    command: list[str] = SlurmRunner(parsed, None, slots).get_cmd(os.environ, slots)
    return command
