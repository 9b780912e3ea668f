"""Timing calls and commands."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from introfactor.config.kg import KGTrain
from introfactor.parallel.world import World
from introfactor.tasks.task import uses_bf16

DEVICE = World.alone().device
BF16 = uses_bf16(KGTrain(), World.alone())
PRECISIONS = {"fp32": torch.float32} | ({"bf16": torch.bfloat16} if BF16 else {})


def seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The median time of a call, after one to warm up: at least three rounds, and about `budget` seconds of them."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    timed(1)
    once = timed(1)
    calls = max(1, int(budget / 5 / once))
    return statistics.median(timed(calls) for _ in range(5 if once < budget / 3 else 3))


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "introfactor", *map(str, arguments)]


def run_command(*arguments: object) -> str:
    result = subprocess.run(command(*arguments), capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout


@contextmanager
def training(recipe: str, settings: list[str], ranks: int = 1) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """`introfactor train`, running in a scratch folder until the block ends."""
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("wb") as log:
        run = Path(folder) / "run"
        arguments = command("train", recipe, *settings, f"run_dir={run}", "--ranks", ranks)
        process = subprocess.Popen(arguments, stdout=log, stderr=log, start_new_session=True)
        try:
            yield process, run
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
            elif process.returncode:
                sys.stderr.write((Path(folder) / "log").read_text())
            process.wait()


def metrics(run: Path) -> list[dict[str, Any]]:
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def step_line(recipe: str, settings: list[str], every: int, lines: int = 5, ranks: int = 1) -> dict[str, Any]:
    """The median of `lines` lines of a run's metrics, `every` steps apart, after one line to warm up.

    Its `seconds` is for one step, and includes the engine, the data path and logging.
    """
    never = ["train.steps=100000000", "train.eval_every=100000000", "train.checkpoint_every=100000000"]
    with training(recipe, [*settings, *never, f"train.log_every={every}"], ranks) as (process, run):
        while len(found := metrics(run)) <= lines:
            if process.poll() is not None:
                raise RuntimeError(f"training with {settings} ended early")
            time.sleep(0.2)
    line = sorted(found[1:], key=lambda line: line["seconds"])[len(found[1:]) // 2]
    return {**line, "seconds": line["seconds"] / every}
