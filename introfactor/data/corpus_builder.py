"""Text files, or Megatron's token files, to a prepared corpus."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from introfactor.config.data import TextData
from introfactor.data import tokenizing
from introfactor.data.corpus import DOCUMENT_STARTS, FORMAT, MANIFEST
from introfactor.data.documents import Piece, is_one_document, read_pieces
from introfactor.data.files import kind_of
from introfactor.data.megatron_files import IndexedTokens
from introfactor.data.storage import CHUNK_ROWS, ArrayWriter, chunks, digest, map_array, write_manifest
from introfactor.errors import UserError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

DEFAULT_VALID_FRACTION = 0.1
DEFAULT_MOST_VALID = 10_000_000
BATCH_CHARACTERS = 2**21
_BATCH_PIECES = 2**13

Stretch = dict[str, Any]
"""Part of a file of token ids, as `TokenFiles` reads it."""


def build_corpus(folder: Path, files: dict[str, list[Path]], data: TextData, source: str | Path) -> None:
    """Fill `folder`. `source` is a built-in tokenizer's name or a tokenizer's file."""
    if data.valid_fraction == 1:
        files = {"train": [path for split in ("train", "valid", "test") for path in files.get(split, [])]}
    indexed = {split: [path for path in paths if kind_of(path) == ".idx"] for split, paths in files.items()}
    skipped: Counter[str] = Counter()
    if any(indexed.values()):
        # Text beside Megatron's files is what they were made from.
        files = {split: paths for split, paths in indexed.items() if paths or split == "train"}
        vocab_size, end, stretches = _read_indexed(folder, files, data, source, skipped)
    else:
        vocab_size, end, stretches = _tokenize(folder, files, data, source, skipped)
    train, tokens = stretches["train"], _size(stretches["train"])
    if not tokens:
        raise UserError(
            f"{next(iter(files['train']), data.path)} holds no text. Give a file with at least one document."
        )

    cut = tokens if "valid" in files else _cut(tokens, data.valid_fraction, map_array(folder / "train.ends.npy"))
    held_out = {"valid": stretches.get("valid", _slice(train, cut, tokens)), "test": stretches.get("test", [])}
    for split, parts in held_out.items():
        with ArrayWriter(folder / f"{split}.npy", _id_type(vocab_size)) as writer:
            for ids in _read(folder, parts):
                writer.append(ids)
    with ArrayWriter(folder / DOCUMENT_STARTS, np.int64) as writer:
        writer.append(np.zeros(1))
        for ends in chunks(map_array(folder / "train.ends.npy")):
            writer.append(ends[ends < cut])
        writer.append(np.array([cut]))
    for leftover in (*folder.glob("*.ends.npy"), folder / "valid.bin", folder / "test.bin"):
        leftover.unlink(missing_ok=True)

    train = _slice(train, 0, cut)
    if (folder / "train.bin").exists():
        os.truncate(folder / "train.bin", cut * _id_type(vocab_size).itemsize)
    content = [*sorted(folder.glob("*.npy")), *(folder / part["file"] for part in train)]
    write_manifest(
        folder / MANIFEST,
        FORMAT,
        fingerprint=digest([vocab_size, end], content),
        vocab_size=vocab_size,
        end_of_text=end,
        train_tokens=cut,
        train=train,
        notes=[f"{finding}: {count:,}" for finding, count in skipped.items() if count],
    )


def _id_type(vocab_size: int) -> np.dtype:
    return np.min_scalar_type(vocab_size - 1)


def _size(stretches: list[Stretch]) -> int:
    return sum(part["stop"] - part["start"] for part in stretches)


def _slice(stretches: list[Stretch], start: int, stop: int) -> list[Stretch]:
    """Tokens `[start:stop]` of whole files laid end to end."""
    parts = []
    for stretch in stretches:
        parts.append(stretch | {"start": max(start, 0), "stop": min(stop, stretch["stop"])})
        start, stop = start - stretch["stop"], stop - stretch["stop"]
    return [part for part in parts if part["start"] < part["stop"]]


def _read(folder: Path, stretches: list[Stretch]) -> Iterator[np.ndarray]:
    for part in stretches:
        dtype = np.dtype(part["dtype"])
        for start in range(part["start"], part["stop"], CHUNK_ROWS):
            count = min(CHUNK_ROWS, part["stop"] - start)
            yield np.fromfile(folder / part["file"], dtype, count, offset=start * dtype.itemsize)


def _cut(tokens: int, fraction: float | None, ends: np.ndarray) -> int:
    """Where the held-out part starts: between documents, unless that changes its size by more than half."""
    cut = int(tokens * (1 - (DEFAULT_VALID_FRACTION if fraction is None else fraction)))
    cut = max(cut, tokens - DEFAULT_MOST_VALID) if fraction is None else cut
    place = int(ends.searchsorted(cut))
    nearest = min(ends[max(place - 1, 0) : place + 1].tolist(), key=lambda end: abs(end - cut))
    return int(nearest) if 2 * abs(nearest - cut) <= min(cut, tokens - cut) else cut


def _save(tokenizer: Tokenizer, source: str | Path, data: TextData, folder: Path) -> tuple[int, int | None]:
    """Keep the tokenizer in `folder`. Returns the size of the vocabulary, and the end-of-text id."""
    end = tokenizing.end_of_text(tokenizer, source, data.end_of_text)
    tokenizing.save_tokenizer(tokenizer, end, folder)
    return max(tokenizer.get_vocab().values(), default=0) + 1, end


def _read_indexed(
    folder: Path, files: dict[str, list[Path]], data: TextData, source: str | Path, skipped: Counter[str]
) -> tuple[int, int | None, dict[str, list[Stretch]]]:
    if isinstance(source, Path):
        vocab_size, end = _save(tokenizing.load_tokenizer(source), source, data, folder)
        vocab_size = max(vocab_size, data.vocab_size or 0)
    elif data.vocab_size:
        vocab_size, end = data.vocab_size, None
    else:
        raise UserError(
            f"{data.path} holds token ids. Set data.tokenizer to the Hugging Face tokenizer that wrote them, "
            "or data.vocab_size to train without one."
        )
    stretches: dict[str, list[Stretch]] = {}
    for split, paths in files.items():
        stretches[split], last = [], 0
        with ArrayWriter(folder / f"{split}.ends.npy", np.int64) as writer:
            for pair in map(IndexedTokens, paths):
                pair.check_ids(vocab_size)
                before = last
                for ends in pair.document_ends():
                    has_tokens = np.diff(before + ends, prepend=last) > 0
                    writer.append(before + ends[has_tokens])
                    skipped["Empty documents skipped"] += int((~has_tokens).sum())
                    last = before + int(ends[-1])
                stretches[split].append(
                    {"file": str(pair.path), "dtype": pair.dtype.str, "start": 0, "stop": pair.size}
                )
    return vocab_size, end, stretches


def _tokenize(
    folder: Path, files: dict[str, list[Path]], data: TextData, source: str | Path, skipped: Counter[str]
) -> tuple[int, int | None, dict[str, list[Stretch]]]:
    has_documents = any(len(paths) > 1 or not is_one_document(paths[0]) for paths in files.values())
    if isinstance(source, Path):
        tokenizer = tokenizing.load_tokenizer(source)
    elif source == "bytes":
        tokenizer = tokenizing.byte_tokenizer()
    else:
        texts = (piece.text for paths in files.values() for piece in read_pieces(paths, data, Counter()))
        tokenizer = tokenizing.character_tokenizer(tokenizing.characters_of(texts), has_documents)
    vocab_size, end = _save(tokenizer, source, data, folder)
    if has_documents and end is None:
        skipped["Splits whose documents run together, for want of a token in data.end_of_text"] = len(files)
    tables = sum(kind_of(path) in (".csv", ".tsv") for paths in files.values() for path in paths)
    skipped["Tables read whole as plain text; to read one column, save them as JSON Lines or Parquet"] = tables
    encode, dtype = tokenizing.batch_encoder(tokenizer), _id_type(vocab_size)
    stretches = {}
    for split, paths in files.items():
        tokens = 0
        with (
            (folder / f"{split}.bin").open("wb") as file,
            ArrayWriter(folder / f"{split}.ends.npy", np.int64) as writer,
        ):
            for ids, ends in _encode(read_pieces(paths, data, skipped), encode):
                ids = ids.astype(dtype)
                if has_documents and end is not None:
                    ids, ends = np.insert(ids, ends, end), ends + np.arange(1, len(ends) + 1)
                file.write(ids.data)
                writer.append(tokens + ends)
                tokens += len(ids)
        stretches[split] = [{"file": f"{split}.bin", "dtype": dtype.str, "start": 0, "stop": tokens}]
    return vocab_size, end, stretches


def _encode(
    pieces: Iterable[Piece], encode: Callable[[list[str]], tokenizing.Encoded]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each batch's ids, and where documents end in them. One batch is read or unpacked while another is encoded."""

    def work(batch: list[Piece]) -> tuple[np.ndarray, np.ndarray]:
        try:
            ids, lengths = encode([piece.text for piece in batch])
        except tokenizing.UnknownCharacter as error:
            piece, position = batch[error.args[0]], error.args[1]
            raise UserError(
                f"{piece.where(position)}: the tokenizer has no character {piece.text[position]!r}. "
                "Remove it, or train with data.tokenizer=bytes, which reads any text."
            ) from None
        return ids, np.cumsum(lengths)[[piece.ends_document for piece in batch]]

    pending: deque[Future[tuple[np.ndarray, np.ndarray]]] = deque()
    with ThreadPoolExecutor(2) as pool:
        for batch in _batches(pieces):
            pending.append(pool.submit(work, batch))
            if len(pending) > 2:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, characters = [], 0
    for piece in pieces:
        batch.append(piece)
        characters += len(piece.text)
        if characters >= BATCH_CHARACTERS or len(batch) >= _BATCH_PIECES:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
