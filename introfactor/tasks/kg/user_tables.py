"""A user's table of queries, candidates or text, read as the graph's files are, but in the order of its rows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from introfactor.data.columns import Wanted
from introfactor.data.numbering import database
from introfactor.data.tables import Table, open_table
from introfactor.errors import UserError

_ROWS_AT_ONCE = 2**12


@contextmanager
def opened(path: Path, wanted: Wanted, encoding: str) -> Iterator[tuple[Table, Iterator[pa.RecordBatch]]]:
    """The batches have a column of text for each role, with null where a field is empty."""
    with tempfile.TemporaryDirectory() as scratch:
        if not (table := open_table(path, wanted, encoding, None, Path(scratch))):
            raise UserError(f"{path} is empty. Give one row a line, with the columns: {', '.join(wanted.names)}.")
        with database(Path(scratch), [table]) as connection:
            connection.execute("SET preserve_insertion_order = true")
            # Stored first, because a fault met while streaming would arrive as Arrow's error and not as DuckDB's.
            connection.execute(f"CREATE TABLE given AS {table.query()}")
            yield table, connection.table("given").to_arrow_reader(_ROWS_AT_ONCE)


def read_rows(path: Path, wanted: Wanted, encoding: str) -> tuple[Table, list[list[str | None]]]:
    with opened(path, wanted, encoding) as (table, batches):
        return table, [list(row.values()) for batch in batches for row in batch.to_pylist()]
