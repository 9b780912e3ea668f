"""A memory-mapped list of strings: their UTF-8 bytes end to end, and where each begins."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from introfactor.data.storage import CHUNK_ROWS, ArrayWriter, map_array

if TYPE_CHECKING:
    import pyarrow as pa


def string_files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}_text.npy", folder / f"{name}_offsets.npy"


def write_strings(folder: Path, name: str, batches: Iterable[pa.Array]) -> None:
    text_file, offsets_file = string_files(folder, name)
    with ArrayWriter(text_file, np.uint8) as text, ArrayWriter(offsets_file, np.int64) as offsets:
        offsets.append(np.zeros(1))
        for batch in batches:
            batch = batch.cast("large_string")
            bounds = np.frombuffer(batch.buffers()[1], np.int64)[batch.offset :][: len(batch) + 1]
            offsets.append(bounds[1:] - bounds[0] + text.rows)
            text.append(np.frombuffer(batch.buffers()[2], np.uint8)[bounds[0] : bounds[-1]])


class Strings:
    def __init__(self, folder: Path, name: str) -> None:
        self._text, self._offsets = (np.asarray(map_array(path)) for path in string_files(folder, name))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._text.data[self._offsets.item(index) : self._offsets.item(index + 1)], "utf-8")

    def take(self, indices: Iterable[int] | np.ndarray) -> list[str]:
        rows, text = np.asarray(indices, np.int64), self._text.data
        bounds = zip(self._offsets[rows].tolist(), self._offsets[rows + 1].tolist(), strict=True)
        return [str(text[start:stop], "utf-8") for start, stop in bounds]

    def find(self, string: str, whole: bool = True) -> list[int]:
        """The indices of `string`, or of all that end with it, by narrowing down the rows a byte at a time."""
        wanted, found = string.encode(errors="replace"), []
        for start in range(0, len(self), CHUNK_ROWS):
            offsets = self._offsets[start : start + CHUNK_ROWS + 1]
            rows = np.flatnonzero(np.diff(offsets) == len(wanted) if whole else np.diff(offsets) >= len(wanted))
            for place, byte in enumerate(reversed(wanted), 1):
                rows = rows[self._text[offsets[rows + 1] - place] == byte]
            found += (start + rows).tolist()
        return found
