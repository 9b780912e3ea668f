"""metrics.jsonl, and the same numbers as TensorBoard events."""

import json
from collections.abc import Iterator
from typing import Any

from introfactor.runs.durable import flush, replace_text
from introfactor.runs.folder import Run


class MetricsLog:
    """Opening it at `step` drops the lines that the resumed run will write again: those of later steps and, if it is
    still `validating`, that step's validation."""

    def __init__(self, run: Run, step: int, validating: bool) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._path = run.metrics_file
        lines = self._path.read_text(encoding="utf-8").splitlines(keepends=True) if self._path.exists() else []
        whole = [(line, json.loads(line)) for line in lines if line.endswith("}\n")]  # A kill can cut the last short.
        kept = [line for line, read in whole if read["step"] + (validating and "loss" not in read) <= step]
        replace_text(self._path, "".join(kept))
        self._file = self._path.open("a", encoding="utf-8", buffering=1)
        self._events = SummaryWriter(str(run.folder / "tensorboard"), purge_step=step + 1, max_queue=1000)

    def write(self, line: dict[str, Any]) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        self._file.write(json.dumps(line) + "\n")
        scalars = [pair for name, value in line.items() if name != "step" for pair in _scalars(name, value)]
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in scalars])
        self._events._get_file_writer().add_summary(summary, line["step"])

    def flush(self) -> None:
        """Call it before a checkpoint, so that no saved step lacks its line."""
        flush(self._path)
        self._events.flush()

    def close(self) -> None:
        self._file.close()
        self._events.close()


def _scalars(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _scalars(f"{name}/{index}", each)
    else:
        yield name, value
