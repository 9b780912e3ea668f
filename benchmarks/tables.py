"""Figures as rows of Markdown, and the places in docs/benchmarks.md that hold them."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from benchmarks.timing import BF16, DEVICE

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"

_lines: list[str] = []


def hardware() -> str:
    if DEVICE.type == "cuda":
        machine = torch.cuda.get_device_name()
    else:
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
        features = f"{torch.backends.cpu.get_cpu_capability()}, {'with' if BF16 else 'no'} bf16"
        machine = f"{torch.get_num_threads()} cores of {names[0]} ({features})"
    return f"{machine}, torch {torch.__version__.partition('+')[0]}"


@contextmanager
def table(name: str, write: bool) -> Iterator[None]:
    """Print the rows shown within. With `write`, they also replace the page's table of this name."""
    _lines.clear()
    show("work", hardware())
    show("---", "---")
    yield
    print()
    if write:
        start = f"<!-- {name} on {DEVICE.type} -->\n"
        before, found, rest = PAGE.read_text().partition(start)
        if not found:
            raise LookupError(f"{PAGE} has no line {start}")
        PAGE.write_text(before + start + "".join(_lines) + re.sub(r"\A(\|.*\n)*", "", rest))


def show(work: str, *figures: str) -> None:
    _lines.append(f"| {work} | {'; '.join(figures)} |\n")
    print(_lines[-1], end="", flush=True)


def number(value: float) -> str:
    """To three digits."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{value:,.0f}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if abs(seconds) >= 1 else f"{number(seconds * 1e3)} ms"


def times(ratio: float, peer: str, goal: float | None = None) -> str:
    """How many times as fast as `peer`. The plot reads this form."""
    return f"**{number(ratio)}×** {peer}" + (f" (goal {goal:g}×)" if goal else "")
