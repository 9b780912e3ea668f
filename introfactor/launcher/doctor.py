"""`introfactor doctor`: what is installed, what each rank has, and how fast the ranks can talk."""

import os
import platform
import shutil
import socket
import time
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist

from introfactor.launcher.placement import find_placement
from introfactor.parallel.world import World

_LIBRARIES = ("introfactor", "torch", "deepspeed", "megatron-core", "torch-geometric", "duckdb", "tokenizers")
_EXTRAS = ("transformers", "mpi4py", "torch-scatter", "torch-sparse")
_TOOLS = ("sbatch", "srun", "mpirun", "c++")
_REPEATS = 5


def examine(world: World) -> dict[str, Any]:
    """A collective: every rank calls it, and gets the same list of ranks."""
    report: dict[str, Any] = {
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}},
        "cuda": torch.version.cuda,
        "extras": {name: _version(name) for name in _EXTRAS} | {"NVIDIA apex": _apex_version()},
        "tools": {name: shutil.which(name) for name in _TOOLS},
        "launcher": find_placement().launcher,
        "ranks": world.gather(_describe_rank(world)),
    }
    if world.size > 1:
        report["all_reduce"] = _measure_all_reduce(world)
    return report


def report_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [(name, version or "missing") for name, version in report["versions"].items()]
    rows.append(("CUDA", report["cuda"] or "not in this build of torch"))
    rows += [(name, version or "not installed (optional)") for name, version in report["extras"].items()]
    rows += [(name, path or "not on the PATH") for name, path in report["tools"].items()]
    for rank in report["ranks"]:
        granted = "" if rank["visible_gpus"] is None else f", CUDA_VISIBLE_DEVICES={rank['visible_gpus']}"
        place = f"{rank['host']}, {rank['device']} ({rank['hardware']}), {rank['threads']} thread(s){granted}"
        rows.append((f"rank {rank['rank']}", place))
    if speed := report.get("all_reduce"):
        rate = f"{speed['bus_gb_per_second']:.2f} GB/s bus bandwidth on {speed['bytes'] >> 20} MiB"
        rows.append(
            ("all-reduce", f"{rate}, {speed['latency_seconds'] * 1e3:.2f} ms on one number ({speed['backend']})")
        )
    return rows


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _apex_version() -> str | None:
    # PyPI's `apex` is an unrelated package, so look for NVIDIA's compiled kernels instead.
    return _version("apex") if find_spec("amp_C") else None


def _describe_rank(world: World) -> dict[str, Any]:
    if world.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(world.device)
        hardware = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
    else:
        hardware = torch.backends.cpu.get_cpu_capability()
    return {
        "rank": world.rank,
        "host": socket.gethostname(),
        "device": str(world.device),
        "hardware": hardware,
        "threads": torch.get_num_threads(),
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def _measure_all_reduce(world: World) -> dict[str, Any]:
    size = 2**28 if dist.get_backend() == "nccl" else 2**24
    # Bus bandwidth as nccl-tests defines it, so that the figure compares with a link's at any number of ranks.
    moved = size * 2 * (world.size - 1) / world.size
    return {
        "backend": dist.get_backend(),
        "bytes": size,
        "bus_gb_per_second": moved / _all_reduce_seconds(world, size // 4) / 1e9,
        "latency_seconds": _all_reduce_seconds(world, 1),
    }


def _all_reduce_seconds(world: World, numbers: int) -> float:
    values = torch.zeros(numbers, device=world.device)
    dist.all_reduce(values)
    values[0].item()  # waits for the GPU
    start = time.perf_counter()
    for _ in range(_REPEATS):
        dist.all_reduce(values)
    values[0].item()
    return max(world.gather(time.perf_counter() - start)) / _REPEATS
