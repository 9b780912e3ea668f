"""Folders of arrays that appear whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from introfactor.console import say
from introfactor.errors import UserError

CHUNK_ROWS = 2**20


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """A mapped array in pieces that fit in memory."""
    for start in range(0, len(array), CHUNK_ROWS):
        yield np.asarray(array[start : start + CHUNK_ROWS])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(start, start + length)` over all pairs."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def digest(description: Any, files: Iterable[Path] = ()) -> str:
    """A hash of something that JSON can hold, and of the contents of files."""
    total = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:32]


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the name `folder` if the block ends well and vanishes if not."""
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.partial")
    try:
        draft.mkdir(parents=True)
        yield draft
        for path in draft.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    except OSError as error:
        raise UserError(f"{folder} could not be written: {error}. Check the free space and permissions.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def cached(folder: Path, build: Callable[[Path], None]) -> Path:
    """`folder`, which `build` fills first if it is missing. Of several callers one builds, and the others wait."""
    if folder.is_dir():
        return folder
    from filelock import FileLock, Timeout

    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        say(f"Waiting for another process that is preparing {folder}")
        lock.acquire()
    except OSError as error:
        raise UserError(f"{folder.parent} cannot be written: {error.strerror}. Set cache_dir elsewhere.") from None
    try:
        if not folder.is_dir():
            for abandoned in folder.parent.glob(f".{folder.name}.*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with building(folder) as draft:
                build(draft)
    finally:
        lock.release()
    return folder


def link_files(paths: Iterable[Path], folder: Path) -> None:
    """Prepared files never change, so a hard link is as good as a copy."""
    for path in paths:
        try:
            os.link(path, folder / path.name)
        except OSError:
            shutil.copyfile(path, folder / path.name)


def write_manifest(path: Path, version: int, **entries: Any) -> None:
    path.write_text(json.dumps({"format": version, **entries}, indent=1), encoding="utf-8")


def read_manifest(path: Path, version: int) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        found = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    if found != version:
        raise UserError(f"{path} has format {found}, and this release reads format {version}. Upgrade introfactor.")
    return manifest


def map_array(path: Path) -> np.ndarray:
    try:
        array: np.ndarray = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise damaged(path, error) from None
    return array


def damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is missing or damaged ({cause}). Restore it, or delete its folder and prepare again.")


class ArrayWriter:
    """Writes a .npy file whose length is known only at the end."""

    def __init__(self, path: Path, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.rows = 0
        self._dtype, self._row_shape = np.dtype(dtype), row_shape
        self._file = path.open("wb")
        self._write_header()

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self._dtype).data)
        self.rows += len(rows)

    def _write_header(self) -> None:
        # numpy pads the header so that its size does not depend on the first dimension.
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.rows, *self._row_shape)}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._write_header()
