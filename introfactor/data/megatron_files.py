"""Megatron's indexed data sets: a flat .bin file of token ids, and an .idx file that says where documents start."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from introfactor.data.files import reading
from introfactor.data.storage import CHUNK_ROWS, chunks
from introfactor.errors import UserError

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class IndexedTokens:
    def __init__(self, index: Path) -> None:
        self.path = index.with_suffix(".bin")
        with reading(index), index.open("rb") as file:
            magic, version, code, sequences, documents = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if (magic, version) != (_MAGIC, 1) or code not in _DTYPES:
            raise UserError(f"{index} is not a Megatron index of token ids. Write it with preprocess_data.py.")
        if index.stat().st_size < _HEADER.size + 12 * sequences + 8 * documents:
            raise UserError(f"{index} is cut short. Copy or write it again.")
        self.dtype = np.dtype(_DTYPES[code])
        content = np.memmap(index, np.uint8, "r")
        lengths = np.frombuffer(content, "<i4", sequences, _HEADER.size)
        self._pointers = np.frombuffer(content, "<i8", sequences, _HEADER.size + 4 * sequences)
        self._first_sequences = np.frombuffer(content, "<i8", documents, _HEADER.size + 12 * sequences)
        self.size = int(lengths.sum(dtype=np.int64))
        if (found := self.path.stat().st_size) != (expected := self.size * self.dtype.itemsize):
            raise UserError(f"{self.path} has {found:,} bytes, but its index says {expected:,}. Copy both again.")

    def document_ends(self) -> Iterator[np.ndarray]:
        """Ascending positions in tokens. An empty document ends where the one before it does."""
        for first in chunks(self._first_sequences[1:-1]):
            ends = np.full(len(first), self.size)
            inside = first < len(self._pointers)
            ends[inside] = self._pointers[first[inside]] // self.dtype.itemsize
            yield ends
        yield np.array([self.size])

    def check_ids(self, vocab_size: int) -> None:
        for start in range(0, self.size, CHUNK_ROWS):
            ids = np.fromfile(self.path, self.dtype, CHUNK_ROWS, offset=start * self.dtype.itemsize)
            if ids.min() < 0 or int(ids.max()) >= vocab_size:
                place = int(np.argmax((ids < 0) | (ids.astype(np.int64) >= vocab_size)))
                raise UserError(
                    f"{self.path}: token {start + place + 1:,} has the id {ids[place]}, outside the vocabulary of "
                    f"{vocab_size:,}. Set data.tokenizer to the tokenizer that wrote the file, or set data.vocab_size."
                )
