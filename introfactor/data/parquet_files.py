"""Opening a user's Parquet file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from introfactor.data.files import is_gzipped, reading
from introfactor.errors import UserError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


@contextmanager
def open_parquet(path: Path) -> Iterator[ParquetFile]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if is_gzipped(path):
        raise UserError(f"{path}: Parquet is compressed inside, and is not read through gzip. Run gunzip on it.")
    with reading(path), path.open("rb") as file:
        try:
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, UnicodeError) as error:
            raise UserError(f"{path} cannot be read as Parquet: {error} Write it again.") from None
