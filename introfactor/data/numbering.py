"""Labels to ids, in DuckDB, which spills to disk what does not fit in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from introfactor.data.graph import SPLITS, TYPE_SEPARATOR
from introfactor.data.storage import CHUNK_ROWS
from introfactor.data.strings import write_strings
from introfactor.data.tables import Table, literal
from introfactor.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ENTITIES = 2**31 - 1
_MAX_TYPES_LISTED = 1000
_ROWS_A_RARE_RELATION = 4
_MEMORY_LIMIT = "2500MB"
# Each thread needs buffers of its own within that limit.
_MAX_THREADS = 8


@contextmanager
def database(scratch: Path, tables: list[Table]) -> Iterator[DuckDBPyConnection]:
    """A connection whose failures become a UserError, with the faulty line if one of `tables` has it."""
    import duckdb

    settings = {
        "autoinstall_known_extensions": "false",
        "preserve_insertion_order": "false",
        "memory_limit": _MEMORY_LIMIT,
        "temp_directory": str(scratch / "spill"),
    }
    with duckdb.connect(config=dict(settings)) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"SET threads = least(current_setting('threads'), {_MAX_THREADS})")
        try:
            yield connection
        except duckdb.Error as error:
            suspects = [table for table in tables if table.readable.name in str(error)]
            if isinstance(error, duckdb.InvalidInputException):
                for table in suspects or tables:
                    table.check_lines()
            cause = " ".join(str(error).partition("Possible")[0].split())[:400]
            raise UserError(f"{(suspects or tables)[0].path} could not be prepared: {cause}") from None


def _label(table: Table, column: str, type_column: str) -> str:
    return f"{type_column} || {literal(TYPE_SEPARATOR)} || {column}" if type_column in table.layout.columns else column


def number_relations(
    connection: DuckDBPyConnection, tables: list[tuple[str, Table]], given: list[str] | None
) -> tuple[list[str], int, list[str]]:
    """The relations in the order of their ids, the number of rows, and notes. This first pass also checks every row."""
    counts: Counter[str] = Counter()
    for _, table in tables:
        faults = {f"an empty {role.replace('_', ' ')}": f"{role} IS NULL" for role in table.layout.columns}
        if "head_type" in table.layout.columns:
            # Either would let two different pairs of type and id spell one label.
            faults[f"a type that holds {TYPE_SEPARATOR} or ends with a colon"] = " OR ".join(
                f"contains({column} || ':', {literal(TYPE_SEPARATOR)})" for column in ("head_type", "tail_type")
            )
        flags = ", ".join(f"bool_or({condition})" for condition in faults.values())
        groups = connection.execute(f"SELECT relation, count(*), {flags} FROM ({table.query()}) GROUP BY 1").fetchall()
        for index, (fault, condition) in enumerate(faults.items()):
            if any(group[2 + index] for group in groups):
                table.check_lines()
                raise UserError(f"{table.path}, row {_first_row(connection, table, condition)}: {fault}. Mend the row.")
        counts.update({group[0]: group[1] for group in groups})
    # A header would not have one of a run's relations.
    notes = list(_unknown_headers(connection, [table for _, table in tables], counts)) if given is None else []
    if given is not None and (unseen := sorted(counts.keys() - given)):
        query = "SELECT 1 FROM ({}) WHERE relation = ? LIMIT 1"
        path = next(
            table.path for _, table in tables if connection.execute(query.format(table.query()), unseen[:1]).fetchall()
        )
        more = f", nor {len(unseen) - 1:,} more of the graph's" if len(unseen) > 1 else ""
        raise UserError(
            f"{path}: the run never saw the relation {unseen[0]}{more}. Remove or rename those triples. "
            + did_you_mean(unseen[0], given)
        )
    return sorted(counts) if given is None else given, counts.total(), notes


def _unknown_headers(connection: DuckDBPyConnection, tables: list[Table], counts: Counter[str]) -> Iterator[str]:
    """Three labels that occur only in first rows are column names, unless relations used once are common here.

    They are refused. Columns chosen by position are the way to keep such a row, so then it is only pointed out.
    """
    doubtful = [(table, *table.layout.doubtful) for table in tables if table.layout.doubtful]
    used_once = sum(count == 1 for count in counts.values())
    everything = " UNION ALL ".join(f"SELECT head, tail FROM ({table.query()})" for table in tables)
    for table, line, row in doubtful:
        copies = sum(other == row for _, _, other in doubtful)
        if counts[row[1]] == copies and _ROWS_A_RARE_RELATION * max(used_once, copies) <= counts.total():
            query = f"SELECT count(*) FROM ({everything}) WHERE head IN ($1, $2) OR tail IN ($1, $2)"
            if connection.execute(query, row[:3:2]).fetchall() != [(copies,)]:
                continue
            if table.wanted.chosen:
                yield (
                    f"Line {line} of {table.path.name} was read as a triple, but looks like a header. If it is one, "
                    f"set data.columns=[{','.join(row)}]."
                )
            else:
                raise UserError(
                    f"{table.path}, line {line}: this looks like a header, with the columns {', '.join(row)}. Name "
                    f"head, relation and tail in that order, as in data.columns=[{','.join(row)}]; "
                    "or, if the line is a triple, set data.columns=[1,2,3]."
                )


def _first_row(connection: DuckDBPyConnection, table: Table, condition: str) -> int:
    connection.execute("SET preserve_insertion_order = true")
    numbered = f"SELECT row_number() OVER () AS number, * FROM ({table.query()})"
    return int(connection.execute(f"SELECT min(number) FROM ({numbered}) WHERE {condition}").fetchall()[0][0])


def number_entities(
    connection: DuckDBPyConnection, tables: list[tuple[str, Table]], folder: Path
) -> tuple[int, list[str]]:
    """Write the labels in byte order, which is the order of the ids. Returns their number, and their types."""
    selects = (
        f"SELECT {_label(table, 'head', 'head_type')} AS head, relation, {_label(table, 'tail', 'tail_type')} AS tail, "
        f"{SPLITS.index(split)} AS split FROM ({table.query()})"
        for split, table in tables
    )
    connection.execute(f"CREATE VIEW triples AS {' UNION ALL '.join(selects)}")
    connection.execute(
        "CREATE TABLE entities AS SELECT label, row_number() OVER (ORDER BY label) - 1 AS id "
        "FROM (SELECT DISTINCT unnest([head, tail]) AS label FROM triples)"
    )
    [(count,)] = connection.execute("SELECT count(*) FROM entities").fetchall()
    if count > MAX_ENTITIES:
        raise UserError(f"The graph has {count:,} entities, over the limit of {MAX_ENTITIES:,}.")
    _write_column(connection, "SELECT label FROM entities ORDER BY id", folder, "labels")
    types = connection.execute(
        "SELECT split_part(label, $1, 1) FROM entities WHERE contains(label, $1) GROUP BY 1 "
        f"ORDER BY count(*) DESC, 1 LIMIT {_MAX_TYPES_LISTED}",
        [TYPE_SEPARATOR],
    ).fetchall()
    return count, sorted(name for (name,) in types)


def count_look_alikes(connection: DuckDBPyConnection) -> int:
    """How many labels differ from another only in the spelling of an accent, or by a no-break space."""
    plain = "replace(nfc_normalize(label), chr(160), ' ')"
    unusual = f"SELECT {plain} AS label FROM entities WHERE strlen(label) > length(label) AND label != {plain}"
    [(count,)] = connection.execute(f"SELECT count(*) FROM entities JOIN ({unusual}) USING (label)").fetchall()
    return int(count)


def name_entities(connection: DuckDBPyConnection, table: Table, folder: Path) -> int:
    """Write the display names that `table` gives. Returns how many entities have one."""
    connection.execute(
        f"CREATE TABLE names AS SELECT {_label(table, 'id', 'type')} AS label, min(name) AS name "
        f"FROM ({table.query()}) GROUP BY 1"
    )
    joined = "FROM entities LEFT JOIN names USING (label)"
    [(named,)] = connection.execute(f"SELECT count(name) {joined}").fetchall()
    if not named:
        [(label,)] = connection.execute("SELECT min(label) FROM entities").fetchall()
        raise UserError(f"{table.path} names none of the entities, such as {label}. Set {table.wanted.setting}.")
    _write_column(connection, f"SELECT coalesce(name, label) {joined} ORDER BY id", folder, "names")
    connection.execute("DROP TABLE names")
    return int(named)


def _write_column(connection: DuckDBPyConnection, query: str, folder: Path, name: str) -> None:
    write_strings(folder, name, (batch[0] for batch in connection.sql(query).to_arrow_reader(CHUNK_ROWS)))


def numbered_rows(connection: DuckDBPyConnection, relations: list[str], scratch: Path) -> Iterator[list[np.ndarray]]:
    """Batches of heads, relations, tails and positions in SPLITS, in no particular order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    connection.register("relations", pa.table({"label": relations, "id": np.arange(len(relations))}))
    # Through a file, because DuckDB writes one on all threads. It cannot tell a CSV file's length, and would build
    # its hash tables from the triples if it were left to order the joins.
    connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    file = scratch / "numbered.parquet"
    connection.execute(
        "COPY (SELECT h.id::INTEGER AS h, r.id::INTEGER AS r, t.id::INTEGER AS t, split FROM triples "
        "JOIN relations r ON relation = r.label JOIN entities h ON head = h.label JOIN entities t ON tail = t.label) "
        f"TO {literal(file)} (COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0)"
    )
    connection.close()  # Its memory is needed for the sort.
    with file.open("rb") as stream:
        for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(CHUNK_ROWS):
            yield [column.to_numpy().astype(np.int64) for column in batch.columns]
    file.unlink()
