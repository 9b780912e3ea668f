"""Requests to stop: signals, the STOP file and the nearing time limit. They raise a flag, and the loop saves."""

import signal
import time
from enum import StrEnum
from pathlib import Path
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_FILE_POLL_SECONDS = 0.2


class Reason(StrEnum):
    """Where ranks have different reasons the earliest here counts, so that a user's stop is never requeued."""

    FILE = "the STOP file"
    INT = "Ctrl-C"
    TERM = "SIGTERM"
    USR1 = "SIGUSR1"
    TIME = "the time limit"

    @classmethod
    def of_signal(cls, number: int) -> "Reason":
        return cls[signal.Signals(number).name.removeprefix("SIG")]

    @classmethod
    def foremost(cls, reasons: set["Reason"]) -> "Reason":
        return next(reason for reason in cls if reason in reasons)


class StopFlag:
    """The loop's `should_stop`. It takes over SIGTERM and SIGUSR1 when it is made, and Ctrl-C at the first step."""

    def __init__(self) -> None:
        self.reasons: set[Reason] = set()
        self.file: Path | None = None
        self.deadline: float | None = None
        self._started = False
        self._next_look = 0.0
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGUSR1, self._on_signal)

    def __call__(self) -> bool:
        now = time.time()
        if not self._started:
            # Until now there was nothing to save.
            self._started = True
            signal.signal(signal.SIGINT, self._on_signal)
        if self.deadline is not None and now >= self.deadline:
            self.reasons.add(Reason.TIME)
        if self.file is not None and now >= self._next_look:
            self._next_look = now + _FILE_POLL_SECONDS
            if self.file.exists():
                self.reasons.add(Reason.FILE)
        return bool(self.reasons)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self.reasons.add(Reason.of_signal(number))
        if number == signal.SIGINT:
            # A second Ctrl-C leaves at once, even from inside a collective.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
