"""A memory-mapped list of strings: their UTF-8 bytes end to end, and where each begins."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from introfactor.data.storage import ArrayWriter, map_array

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
        return self.take([index])[0]

    def take(self, indices: Iterable[int] | np.ndarray) -> list[str]:
        rows, text = np.asarray(indices, np.int64), self._text.data
        bounds = zip(self._offsets[rows].tolist(), self._offsets[rows + 1].tolist(), strict=True)
        return [str(text[start:stop], "utf-8") for start, stop in bounds]

    def find(self, string: str) -> list[int]:
        """Every index at which `string` stands, by one scan of the bytes."""
        wanted = string.encode(errors="replace")
        pattern, found, position = re.compile(re.escape(wanted)), [], 0
        while wanted and (match := pattern.search(self._text.data, position)):
            index = int(self._offsets.searchsorted(match.start(), "right")) - 1
            position = int(self._offsets[index + 1])
            if match.span() == (self._offsets[index], position):
                found.append(index)
        return found
