"""`introfactor status`: how far a run is, and what its SLURM job is doing."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from introfactor.errors import UserError
from introfactor.launcher import slurm
from introfactor.launcher.job_folder import JobFolder
from introfactor.runs import Run


def read_status(run_dir: Path) -> dict[str, Any]:
    run, folder = Run(run_dir), JobFolder(run_dir)
    if not run.exists() and not folder.path.is_dir():
        raise UserError(f"{run_dir} is not a run: it holds no config.yaml, and nothing was submitted to it.")
    progress = run.progress()
    status: dict[str, Any] = asdict(progress) if progress else {"state": "not started"}
    if run.is_locked():
        status["state"] = "running" if progress else "starting"
    elif status["state"] == "running":
        status["state"] = "killed"
    if progress and progress.seconds_per_step and progress.state != "finished":
        status["seconds_left"] = (progress.steps - progress.step) * progress.seconds_per_step
    status["checkpoints"] = run.checkpoint_steps()
    status["job"] = _job(folder)
    if status["job"] and status["job"]["state"] == "PENDING":
        status["state"] = "queued"
    return status


def _job(folder: JobFolder) -> dict[str, Any] | None:
    job = folder.job()
    if job is None:
        return None
    logs = [str(folder.log(name)) for name in ("train", "prepare") if folder.log(name).exists()]
    try:
        state = slurm.job_state(job)
        detail = state and slurm.job_field(job, "NodeList" if state == "RUNNING" else "Reason")
    except UserError as error:
        state, detail = "unknown", str(error)
    return {"id": job, "state": state or "ended", "detail": None if detail == "None" else detail, "logs": logs}


def status_rows(status: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("state", status["state"])]
    if "step" in status:
        rows.append(("step", f"{status['step']:,} of {status['steps']:,}"))
    if pace := status.get("seconds_per_step"):
        rows.append(("rate", f"{1 / pace:,.1f} steps/s" if pace < 1 else f"{pace:,.1f} s/step"))
    if "seconds_left" in status:
        rows.append(("time left", str(timedelta(seconds=round(status["seconds_left"])))))
    if status.get("best") is not None:
        rows.append(("best", f"{status['metric']} {status['best']:.4f} at step {status['best_step']:,}"))
    rows.append(("checkpoints", ", ".join(map(str, status["checkpoints"])) or "none"))
    if job := status["job"]:
        rows.append(("job", f"{job['id']} {job['state']}" + (f" ({job['detail']})" if job["detail"] else "")))
        rows += [("log", log) for log in job["logs"]]
    return rows
