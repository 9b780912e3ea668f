"""Opening a user's file as text, and saying what is wrong when that fails."""

import codecs
import gzip
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from introfactor.errors import UserError


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def kind_of(path: Path) -> str:
    """The extension, in lower case and without a .gz after it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _open(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    encoding = "utf-8-sig" if is_utf8(encoding) else encoding
    if is_gzipped(path):
        return gzip.open(path, "rt", encoding=encoding, errors=errors)
    return path.open(encoding=encoding, errors=errors)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the failures of a file or of its compression into a UserError."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from None


def check_regular(path: Path) -> None:
    """A pipe would give each reading only what the one before has left."""
    with reading(path):
        mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise UserError(f"{path} is not a regular file. It is read more than once, so save it to a file first.")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The text without a byte-order mark, with every line end as \\n."""
    with reading(path):
        try:
            with _open(path, encoding) as file:
                yield file
        except UnicodeError:
            raise _not_encoded(path, encoding, _undecodable_line(path, encoding)) from None


def numbered_lines(path: Path, encoding: str, limit: int) -> Iterator[tuple[int, str]]:
    """The lines, counted from 1. One of more than `limit` characters is refused without reading it all."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise UserError(f"{path}, line {number}: over the limit of {limit:,} characters a line. Split it.")
            if "\0" in line:
                raise _not_encoded(path, encoding, number, ", since it holds a NUL")
            yield number, line


def _not_encoded(path: Path, encoding: str, line: int, why: str = "") -> UserError:
    return UserError(
        f"{path}, line {line}: this is not {encoding.upper()} text{why}. "
        "Save the file as UTF-8, or set data.encoding to its encoding, such as cp1252 or utf-16."
    )


def _undecodable_line(path: Path, encoding: str) -> int:
    line = 1
    try:
        with _open(path, encoding, "replace") as file:
            while block := file.read(2**20):
                good, bad, _ = block.partition("\N{REPLACEMENT CHARACTER}")
                line += good.count("\n")
                if bad:
                    break
    except UnicodeError:  # UTF-16 without its byte-order mark fails even so, on line 1.
        pass
    return line
