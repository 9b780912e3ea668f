"""Text files as a stream of pieces of documents, none of which is large."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from introfactor.config.data import TextData
from introfactor.data.files import kind_of, numbered_lines, open_text
from introfactor.data.parquet_files import open_parquet
from introfactor.errors import UserError

MAX_LINE = 2**26
PIECE = 2**14
_JSON_KINDS = (".jsonl", ".ndjson", ".json")
# Tokenizers begin a new word at a space between two words, and nearly always after a lone line end.
_CUTS = (re.compile(r"(?s).*\w(?= \w)"), re.compile(r"(?s).*\S\n(?=\S)"))


class Piece(NamedTuple):
    text: str
    ends_document: bool
    path: Path
    number: int
    """The line on which the piece starts, or its row."""

    def where(self, position: int) -> str:
        """The place of `text[position]`, for a message."""
        line = self.number + (self.text.count("\n", 0, position) if is_one_document(self.path) else 0)
        return f"{self.path}, {'row' if kind_of(self.path) == '.parquet' else 'line'} {line}"


def is_one_document(path: Path) -> bool:
    return kind_of(path) not in (*_JSON_KINDS, ".parquet")


def read_pieces(paths: Iterable[Path], data: TextData, skipped: Counter[str]) -> Iterator[Piece]:
    """The text of the files in order. What holds none is counted in `skipped`."""
    for path in paths:
        if is_one_document(path):
            yield from _plain_text(path, data.encoding, skipped)
            continue
        documents = _parquet_rows(path, data) if kind_of(path) == ".parquet" else _json_lines(path, data, skipped)
        for number, text in documents:
            if not text or text.isspace():
                skipped["Empty documents skipped"] += 1
            elif len(text) <= PIECE:
                yield Piece(text, True, path, number)
            else:
                blocks = (text[start : start + PIECE] for start in range(0, len(text), PIECE))
                yield from (Piece(part, is_last, path, number) for part, is_last in _cut_between_words(blocks))


def _cut_between_words(blocks: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """The same text, cut where that does not change its tokens, and whether each part is the last."""
    rest = ""
    for block in blocks:
        if rest:
            cut = next((match.end() for pattern in _CUTS if (match := pattern.match(rest))), len(rest))
            yield rest[:cut], False
            rest = rest[cut:]
        rest += block
    if rest:
        yield rest, True


def _plain_text(path: Path, encoding: str, skipped: Counter[str]) -> Iterator[Piece]:
    line, is_first = 1, True
    with open_text(path, encoding) as file:
        for text, is_last in _cut_between_words(iter(lambda: file.read(PIECE), "")):
            if is_first and is_last and text.isspace():
                break
            yield Piece(text, is_last, path, line)
            line, is_first = line + text.count("\n"), False
    skipped["Empty documents skipped"] += is_first


def _json_lines(path: Path, data: TextData, skipped: Counter[str]) -> Iterator[tuple[int, str | None]]:
    for number, line in numbered_lines(path, data.encoding, MAX_LINE):
        if line.isspace():
            skipped["Blank lines skipped"] += 1
            continue
        try:
            record = json.loads(line)
            text = _text_of(record, data.text_field, f"{path}, line {number}")
            if text and not text.isascii():
                text.encode()  # JSON can spell half of a surrogate pair, which is not a character.
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(
                f"{path}, line {number}: not valid JSON ({cause}). Each line must be one object; mend or remove it."
            ) from None
        yield number, text


def _text_of(record: Any, field: str, where: str) -> str | None:
    if not isinstance(record, dict):
        raise UserError(f'{where}: not a JSON object. Write each document on its own line as {{"{field}": "…"}}.')
    if field not in record:
        raise _no_field(where, field, record)
    text = record[field]
    if not isinstance(text, str | None):
        raise UserError(f"{where}: {field} is {str(text)[:60]}, not text. Mend it, or set data.text_field.")
    return text


def _no_field(where: str, field: str, found: Iterable[str]) -> UserError:
    fields = ", ".join(list(found)[:50]) or "none"
    return UserError(
        f"{where}: there is no field {field}. The fields are: {fields}. Set data.text_field to the text's."
    )


def _parquet_rows(path: Path, data: TextData) -> Iterator[tuple[int, str | None]]:
    field = data.text_field
    with open_parquet(path) as file:
        if field not in file.schema_arrow.names:
            raise _no_field(str(path), field, file.schema_arrow.names)
        records = (record for batch in file.iter_batches(256, columns=[field]) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield number, _text_of(record, field, f"{path}, row {number}")
