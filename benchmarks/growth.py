"""The commands around training, on a usual job and on one ten times as large."""

import shutil
import time
from pathlib import Path

from benchmarks import preparation
from benchmarks.generated import graph
from benchmarks.tables import duration, number, show
from benchmarks.timing import run_command


def _timed(*arguments: object) -> float:
    start = time.perf_counter()
    run_command(*arguments)
    return time.perf_counter() - start


def graph_commands(folder: Path, entities: int) -> dict[str, float]:
    path, run = graph(folder, entities, 100, 10 * entities), folder / "grown"
    kg = ["kg", f"data.path={path}", "model.dim=128", "train.eval_queries=2", f"run_dir={run / 'run'}"]
    question = ["predict", run / "run", "--head", "Q1", "--relation", "P1"]
    seconds = {
        "`prepare`": _timed("prepare", *kg),
        "`partition` for 8 ranks, balanced": _timed("partition", *kg, "--ranks", 8),
        "`partition` for 8 ranks, metis": _timed("partition", *kg, "parallel.partition=metis", "--ranks", 8),
        "`train` a step and save": _timed("train", *kg, "train.steps=1"),
        "resume, a step, and save": _timed("train", *kg, "train.steps=2"),
        "`predict --graph`, one round": _timed(*question, "--graph", path, "--rounds", 1, "--restarts", 1),
        "`export` embeddings": _timed("export", run / "run", run / "export"),
    }
    shutil.rmtree(run)
    return seconds


def text_commands(folder: Path, layers: int, tokens: int) -> dict[str, float]:
    run, small = folder / "grown", ["train.steps=1", "train.batch_size=1", "train.eval_tokens=64"]
    run_command("train", "lm-demo", *small, "model.dim=256", "model.context=256", f"run_dir={run / 'short'}")
    run_command("train", "lm-demo", *small, "model.dim=512", f"model.layers={layers}", f"run_dir={run / 'deep'}")
    seconds = {
        "`generate`": _timed("generate", run / "short", "--prompt", "The", "--temperature", 0, "--max-tokens", tokens),
        "`export` a language model": _timed("export", run / "deep", run / "export"),
    }
    shutil.rmtree(run)
    return seconds


def main(folder: Path) -> None:
    for sizes, (usual, large) in {
        "30,000 entities and 300,000 triples": [graph_commands(folder, count) for count in (30_000, 300_000)],
        "300 tokens, or 4 layers of width 512": [text_commands(folder, 4 * size, 300 * size) for size in (1, 10)],
    }.items():
        for work in usual:
            ratio = number(large[work] / usual[work])
            show(f"{work}: {sizes}", duration(usual[work]), f"{duration(large[work])} at ten times that, {ratio}×")


def tokenising(folder: Path) -> None:
    for megabytes in (100, 1000):
        show(f"tokenising {megabytes:,} MB of JSON Lines for GPT-2", *preparation.text(folder, megabytes))
