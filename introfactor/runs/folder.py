"""What a run folder holds, and who may write to it. Nothing here imports torch."""

import fcntl
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from introfactor.config import Config, dump_config, load_config
from introfactor.errors import UserError
from introfactor.runs.changes import forbidden_changes
from introfactor.runs.durable import replace_text

FORMAT = 1
"""Of the run folder and its checkpoints."""


@dataclass(frozen=True)
class Progress:
    state: str
    """running, stopped, finished or failed. A run that says running but holds no lock was killed."""
    step: int
    steps: int
    seconds_per_step: float | None
    metric: str
    best: float | None
    best_step: int | None


def check_format(stored: dict[str, Any], path: Path) -> None:
    if stored["format"] > FORMAT:
        raise UserError(
            f"{path} has format {stored['format']}, and this release reads up to {FORMAT}. Upgrade introfactor."
        )


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.config_file = self.folder / "config.yaml"
        self.metrics_file = self.folder / "metrics.jsonl"
        self.data_folder = self.folder / "data"
        self.checkpoints_folder = self.folder / "checkpoints"
        self._state_file = self.folder / "run.json"
        self._lock_file = self.folder / "run.lock"

    def exists(self) -> bool:
        return self._state_file.is_file() and self.config_file.is_file()

    def config(self) -> Config:
        """The settings of the latest start, wherever the folder is now."""
        if not self.exists():
            raise UserError(f"{self.folder} is not a run: it has no run.json and config.yaml.")
        self.progress()
        return load_config(self.config_file).model_copy(update={"run_dir": self.folder.absolute()})

    def check_resumable(self, config: Config) -> None:
        """Refuse if training with this config would overwrite anything, or would not continue the same run."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"run_dir {self.folder} is a file. Choose a folder.")
        if not self._state_file.exists():
            ours = (self.config_file, self.metrics_file, self.data_folder, self.checkpoints_folder)
            if taken := [path.name for path in ours if path.exists()]:
                raise UserError(f"{self.folder} is not a run, yet holds {', '.join(taken)}. Choose another run_dir.")
        elif self.exists() and self.has_history() and (changes := forbidden_changes(self.config(), config)):
            raise UserError(
                f"{self.folder} holds a run with other settings: {'; '.join(changes)}. "
                "Choose another run_dir, or restore them to resume."
            )

    def has_history(self) -> bool:
        """Whether any step has been logged or saved. Until then, a start may use other data and settings."""
        return bool(self.checkpoint_steps()) or (self.metrics_file.exists() and self.metrics_file.stat().st_size > 0)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Held while a job writes here. The system releases it when the holder dies, however it dies."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            file = self._lock_file.open("a")
        except OSError as error:
            raise UserError(f"Cannot write to run_dir {self.folder}: {error.strerror}.") from None
        with file:
            # `is_locked` holds it for an instant.
            for _ in range(5):
                if _try_lock(file, fcntl.LOCK_EX):
                    yield
                    return
                time.sleep(0.1)
        raise UserError(f"Another job is training in {self.folder}. Wait for it, stop it, or choose another run_dir.")

    def is_locked(self) -> bool:
        if not self._lock_file.exists():
            return False
        with self._lock_file.open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)

    def progress(self) -> Progress | None:
        if not self._state_file.exists():
            return None
        try:
            stored = json.loads(self._state_file.read_bytes())
        except ValueError:
            return None  # It is not flushed, so a power cut may empty it. Checkpoints hold all that a resume needs.
        check_format(stored, self._state_file)
        return Progress(**stored["progress"])

    def write_progress(self, progress: Progress) -> None:
        replace_text(self._state_file, json.dumps({"format": FORMAT, "progress": asdict(progress)}), flushed=False)

    def write_config(self, config: Config) -> None:
        replace_text(self.config_file, dump_config(config))

    def checkpoint_folder(self, step: int) -> Path:
        return self.checkpoints_folder / f"step-{step:08d}"

    def checkpoint_steps(self) -> list[int]:
        """In ascending order."""
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.checkpoints_folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)


def _try_lock(file: Any, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
