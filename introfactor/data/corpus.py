"""A tokenised corpus: shuffled training sequences, and held-out tokens in order."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from introfactor.data.storage import building, damaged, link_files, map_array, ranges, read_manifest, write_manifest
from introfactor.data.tokenizer_sources import TOKENIZER, tokenizer_files
from introfactor.errors import UserError, did_you_mean
from introfactor.seeded import permute, stream

FORMAT = 1
MANIFEST = "corpus.json"
DOCUMENT_STARTS = "train_documents.npy"
# Documents change places only within such a group, so an epoch's order needs no index that grows with the corpus.
GROUP_DOCUMENTS = 1024


class TokenFiles:
    """Stretches of flat files of token ids, end to end. Each is a dict of `file`, `dtype`, `start` and `stop`."""

    def __init__(self, folder: Path, stretches: list[dict[str, Any]]) -> None:
        self._arrays = []
        for stretch in stretches:
            path = folder / stretch["file"]
            try:
                array = np.memmap(path, stretch["dtype"], "r", shape=stretch["stop"])
            except (OSError, ValueError) as error:
                raise damaged(path, error) from None
            self._arrays.append(np.asarray(array)[stretch["start"] :])
        self._bounds = np.cumsum([0, *map(len, self._arrays)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, positions: np.ndarray) -> np.ndarray:
        if len(self._arrays) == 1:
            return self._arrays[0][positions].astype(np.int64)
        tokens = np.empty(positions.shape, np.int64)
        files = self._bounds.searchsorted(positions, "right") - 1
        for file in np.unique(files):
            tokens[files == file] = self._arrays[file][positions[files == file] - self._bounds[file]]
        return tokens


class Corpus:
    def __init__(self, folder: Path) -> None:
        self._manifest = read_manifest(folder / MANIFEST, FORMAT)
        self.folder = folder
        self.fingerprint: str = self._manifest["fingerprint"]
        self.vocab_size: int = self._manifest["vocab_size"]
        self.end_of_text: int | None = self._manifest["end_of_text"]
        self.notes: list[str] = self._manifest["notes"]
        self.tokenizer_file = folder / TOKENIZER if (folder / TOKENIZER).exists() else None
        self._held_out = {split: map_array(folder / f"{split}.npy") for split in ("valid", "test")}
        self._shuffled_group = lru_cache(64)(self._shuffle_group)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Sent to another rank, a corpus is its folder and not its arrays."""
        return Corpus, (self.folder,)

    def num_tokens(self, split: str) -> int:
        if split not in ("train", *self._held_out):
            raise UserError(f"{split} is not a split. {did_you_mean(split, ('train', *self._held_out))}")
        return int(self._manifest["train_tokens"]) if split == "train" else len(self._held_out[split])

    def tokens(self, split: str, start: int, stop: int) -> np.ndarray:
        """The int64 ids `[start:stop]` of a split in its stored order, clipped to its length as a slice is."""
        stop = min(stop, self.num_tokens(split))
        if split == "train":
            return self._train.take(np.arange(start, stop))
        return np.array(self._held_out[split][start:stop], np.int64)

    def sequences_per_epoch(self, context: int) -> int:
        """One window's worth of tokens is left over, as room for the epoch's offset."""
        tokens = self.num_tokens("train")
        if tokens <= context:
            raise UserError(
                f"The training text has {tokens:,} tokens, and a sequence needs {context + 1:,}. "
                "Give more text, or lower model.context or data.valid_fraction."
            )
        return max(1, tokens // context - 1)

    def sequences(self, indices: np.ndarray, context: int, seed: int) -> np.ndarray:
        """int64 `[len(indices), context + 1]`. `indices` count sequences from the start of the run, across epochs."""
        count = self.sequences_per_epoch(context)
        epochs, places = np.divmod(np.asarray(indices, np.int64), count)
        positions = np.empty((len(places), context + 1), np.int64)
        for epoch in np.unique(epochs).tolist():
            rows = np.flatnonzero(epochs == epoch)
            offset = stream(seed, "offset", epoch) % (self.num_tokens("train") - count * context)
            starts = offset + context * permute(stream(seed, "windows", epoch), places[rows], count)
            if len(self._document_starts) == 2:
                positions[rows] = starts[:, None] + np.arange(context + 1)
                continue
            key = stream(seed, "documents", epoch)
            for row, start in zip(rows.tolist(), starts.tolist(), strict=True):
                positions[row] = self._stored_positions(key, start, start + context + 1)
        return self._train.take(positions)

    def copy_to(self, folder: Path) -> "Corpus":
        """The tokenizer and the held-out tokens in `folder`, which must be new or hold this corpus already."""
        if not (folder / MANIFEST).exists():
            with building(folder) as draft:
                held_out = [self.folder / f"{split}.npy" for split in self._held_out]
                link_files([*held_out, *(tokenizer_files(self.tokenizer_file) if self.tokenizer_file else [])], draft)
                write_manifest(draft / MANIFEST, FORMAT, **(self._manifest | {"train": None}))
        copy = Corpus(folder)
        if copy.fingerprint != self.fingerprint:
            raise UserError(f"{folder} holds another corpus. Choose a new folder.")
        return copy

    def summary(self) -> str:
        sizes = ", ".join(f"{self.num_tokens(split):,} {split}" for split in ("train", *self._held_out))
        return f"a vocabulary of {self.vocab_size:,}; tokens: {sizes}"

    @cached_property
    def _train(self) -> TokenFiles:
        return TokenFiles(self.folder, self._training_part())

    @cached_property
    def _document_starts(self) -> np.ndarray:
        """Where each training document starts, and where the last one ends."""
        self._training_part()
        return np.asarray(map_array(self.folder / DOCUMENT_STARTS))

    def _training_part(self) -> list[dict[str, Any]]:
        if self._manifest["train"] is None:
            raise UserError(f"{self.folder} keeps only held-out tokens. Set data.path to the text itself.")
        return list(self._manifest["train"])

    def _stored_positions(self, key: int, start: int, stop: int) -> np.ndarray:
        """Where the tokens are stored that stand at `[start:stop]` once the documents are shuffled by `key`."""
        first, last = (self._document_starts.searchsorted([start, stop - 1], "right") - 1) // GROUP_DOCUMENTS
        parts = []
        for group in range(first, last + 1):
            bounds, shifts = self._shuffled_group(key, group)
            bounds = bounds.clip(start, stop)
            parts.append(ranges(bounds[:-1] + shifts, np.diff(bounds)))
        return np.concatenate(parts)

    def _shuffle_group(self, key: int, group: int) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the group's documents in their new order, and the way from each to where it is stored."""
        stored = self._document_starts[group * GROUP_DOCUMENTS :][: GROUP_DOCUMENTS + 1]
        order = permute(stream(key, group), np.arange(len(stored) - 1), len(stored) - 1)
        bounds = np.cumsum(np.concatenate([stored[:1], np.diff(stored)[order]]))
        return bounds, stored[order] - bounds[:-1]
