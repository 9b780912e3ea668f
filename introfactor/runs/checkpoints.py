"""One checkpoint: safetensors files and a JSON manifest, which load on any layout.

A file holds pieces of tensors, each with the positions of its slices in the whole (`NAME@index`). Heads split over
ranks and cache rows under any partition are both such pieces, so a rank writes what it has and reads what it needs,
and none ever holds a whole table. Nothing is pickled, so a run from a stranger is safe to open.
"""

import json
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from introfactor.errors import UserError
from introfactor.models.split import Placement
from introfactor.parallel.world import World
from introfactor.runs.durable import flush, replace_text
from introfactor.runs.folder import FORMAT, check_format

FILE_BYTES = 2**28
"""About the largest file, and so the most that a save copies from a GPU at once."""
_BLOCK_BYTES = 2**22


class Piece(NamedTuple):
    name: str
    value: Tensor
    placement: Placement


class Damaged(UserError):
    """A checkpoint that is not as it was written."""


def write(folder: Path, pieces: Iterable[Piece], state: dict[str, Any], world: World) -> None:
    """Save every rank's pieces. `folder` appears only once all of it is on the disk.

    `pieces` may run collectives, so a rank that fails goes on drawing from it until the others are done too.
    """
    draft, pieces = folder.with_name(f".{folder.name}.draft"), iter(pieces)

    def guarded(work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot save {folder}: {error}. Earlier checkpoints are intact.") from None

    def start() -> None:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)

    def write_own() -> dict[str, Any]:
        try:
            return guarded(lambda: _write_files(draft, pieces, world.rank))
        finally:
            for _ in pieces:
                pass

    def finish(listings: list[dict[str, Any]]) -> None:
        manifest = {"format": FORMAT, "state": state}
        for key in ("tensors", "files"):
            manifest[key] = {name: entry for listing in listings for name, entry in listing[key].items()}
        _write_manifest(draft, manifest)
        draft.rename(folder)
        flush(folder.parent)

    try:
        world.once(lambda: guarded(start))
        listings = world.each(write_own)
        world.once(lambda: guarded(lambda: finish(listings)))
    except UserError:
        world.once(lambda: shutil.rmtree(draft, ignore_errors=True))
        raise


def replace_state(folder: Path, state: dict[str, Any]) -> None:
    _write_manifest(folder, {**_read_manifest(folder), "state": state})


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    replace_text(folder / "manifest.json", json.dumps({**manifest, "crc32": _text_checksum(manifest)}, indent=1))


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
        if manifest.pop("crc32") != _text_checksum(manifest):
            raise ValueError
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        raise Damaged(f"{folder} is damaged: its manifest.json is missing or has changed.") from None
    check_format(manifest, folder)
    return manifest


def _write_files(folder: Path, pieces: Iterator[Piece], rank: int) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    files: dict[str, Any] = {}
    # Optimiser states (`NAME/STATE`) get files of their own, so that inference need not read or check them.
    waiting: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}}

    def save(kind: str) -> None:
        path = folder / f"{kind}-{rank:04d}-{len(files):04d}.safetensors"
        save_file(waiting[kind], path)
        path.chmod(folder.stat().st_mode & 0o666)  # safetensors ignores the umask, and would lock colleagues out.
        flush(path)
        names = [name for name in waiting[kind] if name in tensors]
        files[path.name] = {"bytes": path.stat().st_size, "crc32": _file_checksum(path), "tensors": names}
        waiting[kind] = {}

    for name, value, placement in pieces:
        shape, dim, index = placement.shape, placement.dim, placement.index
        tensors[name] = {"shape": list(shape), "dim": dim}
        kind = "optimizer" if "/" in name else "model"
        count = shape[dim] if index is None else len(index)
        step = max(1, FILE_BYTES * value.shape[dim] // max(value.nbytes, 1))
        for start in range(0, count, step):
            stop = min(start + step, count)
            part = value.narrow(dim, start, stop - start)
            if not all(bound.isfinite() for bound in part.aminmax()):
                raise UserError(f"{name} is no longer finite, so it was not saved. Earlier checkpoints are intact.")
            if waiting[kind] and sum(each.nbytes for each in waiting[kind].values()) + part.nbytes > FILE_BYTES:
                save(kind)
            waiting[kind][name] = part.contiguous().cpu()
            positions = np.arange(start, stop) if index is None else np.array(index[start:stop], np.int64)
            waiting[kind][f"{name}@index"] = torch.from_numpy(positions)
            if stop < count:
                save(kind)
    for kind in waiting:
        if waiting[kind]:
            save(kind)
    return {"tensors": tensors, "files": files}


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder, manifest = folder, _read_manifest(folder)
        self.state: dict[str, Any] = manifest["state"]
        self.shapes = {name: tuple(entry["shape"]) for name, entry in manifest["tensors"].items()}
        self._dims = {name: entry["dim"] for name, entry in manifest["tensors"].items()}
        self._files: dict[str, Any] = manifest["files"]

    @property
    def step(self) -> int:
        step: int = self.state["step"]
        return step

    def verify(self, world: World, optimizer: bool = True) -> None:
        """Compare the files with their checksums, each rank taking a share."""

        def check_own() -> None:
            names = [name for name in self._files if optimizer or name.startswith("model")]
            for name in names[world.rank :: world.size]:
                path, entry = self.folder / name, self._files[name]
                if (
                    not path.is_file()
                    or path.stat().st_size != entry["bytes"]
                    or _file_checksum(path) != entry["crc32"]
                ):
                    raise Damaged(f"{self.folder} is damaged: {name} is missing or has changed.")

        world.each(check_own)

    def read_into(self, out: Tensor, name: str, index: np.ndarray | None = None) -> Tensor:
        """Copy the slices at the ascending positions `index`, or all of them, to the start of `out`."""
        dim = self._dims[name]
        target = out.detach().movedim(dim, 0)
        for file_name in (file_name for file_name, entry in self._files.items() if name in entry["tensors"]):
            with safe_open(self.folder / file_name, "pt") as file:
                saved, positions = file.get_tensor(name).movedim(dim, 0), file.get_tensor(f"{name}@index").numpy()
                step = max(1, _BLOCK_BYTES * len(saved) // saved.nbytes)
                for start in range(0, len(saved), step):
                    source, places = _matches(positions[start : start + step], index)
                    target[torch.from_numpy(places).to(out.device)] = saved[start : start + step][source].to(out)
        return out

    def read(self, name: str) -> Tensor:
        return self.read_into(torch.empty(self.shapes[name]), name)


def read_all(folder: Path) -> dict[str, Tensor]:
    """Every tensor of a checkpoint, whole."""
    checkpoint = Checkpoint(folder)
    return {name: checkpoint.read(name) for name in checkpoint.shapes}


def _matches(positions: np.ndarray, index: np.ndarray | None) -> tuple[Any, np.ndarray]:
    """Which of the saved `positions` are in `index`, and where."""
    if index is None:
        return slice(None), positions
    # In the index's own type, or numpy would convert all of it for each search.
    places = index.searchsorted(positions.astype(index.dtype))
    found = np.flatnonzero(places < len(index))
    found = found[index[places[found]] == positions[found]]
    return torch.from_numpy(found), np.asarray(places[found])


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _text_checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
