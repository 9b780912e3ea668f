"""What the first rank tells of a run: metrics, run.json and the terminal."""

import resource
import sys
import time
from dataclasses import replace
from typing import Any

import torch
from rich import progress as bars
from rich.console import Console

from introfactor.runs import Progress, Run
from introfactor.runs.metrics import MetricsLog

LOG_FILE_SECONDS = 30
"""How often a step gets a line where stderr is a file, and there is no bar."""


def peak_memory(device: torch.device) -> int:
    """In bytes: what torch has allocated on a GPU, or this process's resident size."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Reporter:
    def __init__(self, run: Run, progress: Progress, validating: bool) -> None:
        self._run, self._progress = run, progress
        self._metrics = MetricsLog(run, progress.step, validating)
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), "{task.description}"
        self._bar = bars.Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal, refresh_per_second=2
        )
        self._task = self._bar.add_task("", total=progress.steps, completed=progress.step)
        self._bar.start()
        self._printed = self._stored = -float("inf")

    def say(self, message: str) -> None:
        self._console.print(message)

    def trained(self, line: dict[str, Any], seconds_per_step: float) -> None:
        self._metrics.write(line)
        step, now = line["step"], time.monotonic()
        self._progress = replace(self._progress, step=step, seconds_per_step=seconds_per_step)
        if now - self._stored > 1:
            self._stored = now
            self._run.write_progress(self._progress)
        text = f"loss {line['loss']:.4f}, {seconds_per_step * 1e3:,.1f} ms a step"
        self._bar.update(self._task, completed=step, description=text)
        if self._bar.disable and now - self._printed > LOG_FILE_SECONDS:
            self._printed = now
            self.say(f"step {step:,} of {self._progress.steps:,}: {text}")

    def validated(self, line: dict[str, Any], is_best: bool) -> None:
        self._metrics.write(line)
        self._metrics.flush()
        name = self._progress.metric
        value = line[f"valid_{name}"]
        if is_best:
            self._progress = replace(self._progress, best=value, best_step=line["step"])
        self.say(f"step {line['step']:,}: validation {name} {value:.4f}{' (best so far)' if is_best else ''}")

    def flush(self) -> None:
        self._metrics.flush()

    def close(self, state: str, step: int) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self._run.write_progress(replace(self._progress, state=state, step=step))
        self._metrics.close()
