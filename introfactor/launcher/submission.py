"""`introfactor submit`: queue a CPU job that prepares the data, and the training job that waits for it."""

import os
import shlex
import shutil
from pathlib import Path

from filelock import FileLock

from introfactor.config import Config, dump_config
from introfactor.console import say
from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.job_folder import JobFolder
from introfactor.launcher.scripts import Layout, preparing_script, training_script
from introfactor.runs import Run

# The rest of SLURM's variables describe the job that submit itself may be running in.
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


def submit(config: Config, layout: Layout, dry_run: bool) -> None:
    config.check_ranks(layout.ranks)
    scripts = {"prepare": preparing_script(config, layout), "train": training_script(config, layout)}
    run, folder = Run(config.run_dir), JobFolder(config.run_dir)
    if dry_run:
        run.check_resumable(config)
        say(f"This job would prepare the data first:\n\n{scripts['prepare']}")
        print(scripts["train"], end="")
        return
    slurm.ask("sbatch", "--version")  # before a download, find out whether this is a cluster at all
    from introfactor.tasks.preparation import download

    config = download(config)
    run.check_resumable(config)
    progress = run.progress() if run.exists() else None
    if progress and progress.state == "finished" and run.config().train == config.train:
        say(f"{run.folder} finished at step {progress.step}. Raise train.steps to go on, or choose another run_dir.")
        return

    is_new = not run.folder.exists()
    folder.create()
    with FileLock(folder.path / "submit.lock"):
        if job := folder.live_job():
            raise UserError(
                f"job {job} is already queued or running for {run.folder}. Wait for it, or `scancel {job}`."
            )
        if run.is_locked():
            raise UserError(f"{run.folder} is being trained now. Wait for it, or stop it with `touch RUN/STOP`.")
        folder.config.write_text(dump_config(config), encoding="utf-8")
        for name, text in scripts.items():
            folder.script(name).write_text(text, encoding="utf-8")
        try:
            preparing, training = _queue(folder)
        except UserError:
            if is_new:
                shutil.rmtree(run.folder, ignore_errors=True)
            raise
    print(training)
    say(
        f"Job {training} will train on {layout.ranks} rank(s), once job {preparing} has prepared the data.\n"
        f"  follow:  tail -F {shlex.join(str(folder.log(name)) for name in scripts)}\n"
        f"  check:   introfactor status {shlex.quote(str(run.folder))}\n"
        f"  stop:    touch {shlex.quote(str(run.folder / 'STOP'))}   (or scancel {training})"
    )


def _queue(folder: JobFolder) -> tuple[str, str]:
    """Both jobs or neither: the first is held until SLURM has taken the second."""
    preparing = _sbatch(folder.script("prepare"), "--hold")
    try:
        training = _sbatch(folder.script("train"), f"--dependency=afterok:{preparing}", "--kill-on-invalid-dep=yes")
    except BaseException:
        slurm.ask("scancel", preparing)
        raise
    folder.record(training)
    slurm.ask("scontrol", "release", preparing)
    return preparing, training


def _sbatch(script: Path, *options: str) -> str:
    environment = dict(os.environ)
    if slurm.job_id():
        stale = {name for name in environment if name.startswith("SLURM_") and name not in _CLIENT_VARIABLES}
        environment = {name: value for name, value in environment.items() if name not in stale}
    return slurm.ask("sbatch", "--parsable", *options, str(script), env=environment).partition(";")[0]
