"""RUN/slurm: a run's job scripts, their logs, and which job is its newest."""

import json
from pathlib import Path

from introfactor.errors import UserError
from introfactor.launcher import slurm

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class JobFolder:
    def __init__(self, run_dir: Path) -> None:
        self.path = run_dir / "slurm"
        self.config = self.path / "config.yaml"
        self._record = self.path / "job.json"

    def script(self, name: str) -> Path:
        return self.path / f"{name}.sbatch"

    def log(self, name: str) -> Path:
        return self.path / f"{name}.log"

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"{self.path} cannot be made: {error.strerror}. Choose another run_dir.") from None

    def record(self, job: str) -> None:
        partial = self._record.with_suffix(f".{job}")
        partial.write_text(json.dumps({"id": job, "folder": str(self.path.resolve())}))
        partial.replace(self._record)

    def job(self) -> str | None:
        """The newest job's id. A copy of a run has no claim to the original's job."""
        if not self._record.exists():
            return None
        record = json.loads(self._record.read_text())
        return record["id"] if record["folder"] == str(self.path.resolve()) else None

    def live_job(self) -> str | None:
        """The newest job's id, if it is still queued or running."""
        job = self.job()
        return job if job and (state := slurm.job_state(job)) and state not in _ENDED else None
