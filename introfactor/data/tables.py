"""A delimited or Parquet file as SQL. DuckDB parses it; ours is only which row is the header and which columns count."""

import csv
import glob
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from introfactor.data.files import is_gzipped, is_utf8, kind_of, numbered_lines
from introfactor.data.parquet_files import open_parquet
from introfactor.errors import UserError

MAX_LINE = 2**17
_SAMPLE_LINES = 200
# In order of preference: commas and spaces are the likeliest to stand inside labels.
_DELIMITERS = "\t;|, "


@dataclass(frozen=True)
class Wanted:
    """The columns to find in a table."""

    names: dict[str, str]
    """For each role, in the order of a file without a header, a pattern for the names that it usually has."""
    chosen: dict[str, str] | None
    """The user's choice for each role: a name, or a position from 1."""
    setting: str
    """How the user would write that choice."""
    may_be_empty: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    path: Path
    source: str
    """A table function whose columns are c0, c1, …"""
    columns: dict[str, int]
    wanted: Wanted
    width: int
    delimiter: str | None = None
    encoding: str = "utf-8"
    skip: int = 0
    """Lines before the first row of data."""
    first_row: list[str] | None = None
    """Where the file seemed to have no header, the row that would have been one."""

    def query(self) -> str:
        """One text column for each role, NULL where it is empty. Rows with nothing in those columns are left out."""
        fields = [f"nullif(trim(c{index}::VARCHAR, ' '), '') AS {role}" for role, index in self.columns.items()]
        filled = " OR ".join(f"{role} IS NOT NULL" for role in self.columns)
        return f"FROM (SELECT {', '.join(fields)} FROM {self.source}) WHERE {filled}"

    def check_lines(self) -> None:
        """Raise at the first faulty line. This is slow, so it runs only when DuckDB has met a fault."""
        if self.delimiter is None:
            return
        lines = (line for number, line in numbered_lines(self.path, self.encoding, MAX_LINE) if number > self.skip)
        for number, row in _rows(lines, self.delimiter, self.path, self.skip):
            where = f"{self.path}, line {number}"
            if len(row) < self.width or any(row[self.width :]):
                raise UserError(
                    f"{where}: {len(row)} field{'s' * (len(row) > 1)} where {self.width} are expected, separated by "
                    f"{self.delimiter!r}: {self.delimiter.join(row)[:200]!r}. Mend or remove the line."
                )
            for role, index in self.columns.items():
                if not row[index] and role not in self.wanted.may_be_empty:
                    raise UserError(f"{where}: the {role.replace('_', ' ')} is empty. Fill it in or remove the line.")


def literal(text: str | Path) -> str:
    """`text` as an SQL string. Views and settings cannot take parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def open_table(path: Path, wanted: Wanted, encoding: str, delimiter: str | None, scratch: Path) -> Table | None:
    """None for a file without rows."""
    if kind_of(path) == ".parquet":
        return _open_parquet(path, wanted)
    sample = [line for _, line in islice(numbered_lines(path, encoding, MAX_LINE), _SAMPLE_LINES)]
    if not any(line.strip() for line in sample) and len(sample) < _SAMPLE_LINES:
        return None
    delimiter = delimiter or ("\t" if kind_of(path) == ".tsv" else _likeliest_delimiter(sample, len(wanted.names)))
    rows = list(_rows(sample, delimiter))
    if not rows:
        return None
    skip, width, columns, first_row = _layout(path, rows, wanted, delimiter)
    readable = path if is_utf8(encoding) else _recode(path, encoding, scratch)
    quote = literal("" if delimiter == "\t" else '"')
    types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    # DuckDB's sniffer misreads without a word, so everything is spelt out.
    source = (
        f"read_csv({_file(readable)}, auto_detect=false, header=false, skip={skip}, delim={literal(delimiter)}, "
        f"quote={quote}, escape={quote}, comment='', strict_mode=true, null_padding=false, hive_partitioning=false, "
        f"compression={'gzip' if is_gzipped(readable) else 'none'!r}, max_line_size={MAX_LINE}, columns={{{types}}})"
    )
    return Table(path, source, columns, wanted, width, delimiter, encoding, skip, first_row)


def _file(path: Path) -> str:
    return literal(glob.escape(str(path)))


def _open_parquet(path: Path, wanted: Wanted) -> Table:
    with open_parquet(path) as file:
        fields = list(file.schema_arrow)
    names = [field.name for field in fields]
    columns = _by_name(names, wanted) or _by_position(len(names), wanted)
    if not columns:
        raise _which_columns(str(path), names, wanted)
    for index in columns.values():
        if fields[index].type.num_fields:
            raise UserError(f"{path}: column {names[index]} holds {fields[index].type}. Labels are text or numbers.")
    aliases = ", ".join(f"c{index}" for index in range(len(names)))
    source = f"read_parquet({_file(path)}, hive_partitioning=false, binary_as_string=true) AS file({aliases})"
    return Table(path, source, columns, wanted, len(names))


def _recode(path: Path, encoding: str, scratch: Path) -> Path:
    """A copy in UTF-8, because DuckDB needs a downloaded extension for most encodings."""
    copy = scratch / f"{uuid.uuid4().hex}.txt"
    with copy.open("w", encoding="utf-8") as file:
        file.writelines(line for _, line in numbered_lines(path, encoding, MAX_LINE))
    return copy


def _rows(
    lines: Iterable[str], delimiter: str, path: Path | None = None, skip: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, with the line on which each starts. With `path`, bad quoting is refused."""
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=bool(path), skipinitialspace=delimiter != " "
    )
    start = skip + 1
    try:
        for row in reader:
            if any(fields := [field.strip(" ") for field in row]):
                yield start, fields
            start = skip + reader.line_num + 1
    except csv.Error as error:
        if path:
            raise UserError(f'{path}, line {start}: bad quoting ({error}). Inside "…", write a quote twice.') from None


def _usual_width(rows: Iterable[tuple[int, list[str]]], least: int) -> tuple[int, int]:
    """The commonest number of fields among the rows that have enough, and how many rows have it."""
    widths = Counter(len(row) for _, row in rows if len(row) >= least)
    return widths.most_common(1)[0] if widths else (least, 0)


def _likeliest_delimiter(sample: list[str], roles: int) -> str:
    """The first that gives most of the rows one width."""
    fits = {delimiter: _usual_width(_rows(sample, delimiter), roles)[1] for delimiter in _DELIMITERS}
    return next(delimiter for delimiter, rows in fits.items() if 2 * rows >= max(fits.values()))


def _layout(
    path: Path, rows: list[tuple[int, list[str]]], wanted: Wanted, delimiter: str
) -> tuple[int, int, dict[str, int], list[str] | None]:
    """The lines to skip, the width, the columns, and the first row if it was taken for data on trust."""
    roles = len(wanted.names)
    for number, row in rows:
        if columns := _by_name(row, wanted):
            return number, len(row), columns, None
        if sum(map(bool, row)) >= _usual_width(rows, roles)[0]:
            break  # Titles are narrower than the table, so no header follows a full row.
    width, count = _usual_width(rows, roles)
    number, row = next((entry for entry in rows if len(entry[1]) == width), rows[0])
    if not count:
        raise UserError(
            f"{path}, line {number}: {len(row)} field{'s' * (len(row) > 1)} where {roles} are expected "
            f"({', '.join(wanted.names)}): {delimiter.join(row)[:200]!r}. "
            f"Mend the line, or set data.delimiter if {delimiter!r} does not separate the fields."
        )
    if columns := _by_position(width, wanted):
        usual_names = _by_name(row, Wanted(wanted.names, None, wanted.setting))
        return number if usual_names else rows[0][0] - 1, width, columns, None
    filled = {index for _, fields in rows for index, field in enumerate(fields) if field}
    if wanted.chosen or max(filled) >= roles and width > roles:
        raise _which_columns(f"{path}, line {number}", row, wanted)
    return rows[0][0] - 1, width, {role: index for index, role in enumerate(wanted.names)}, row[:roles]


def _by_name(row: list[str], wanted: Wanted) -> dict[str, int] | None:
    """The columns, if `row` is a header that names each role once."""
    columns = {}
    for role, pattern in wanted.names.items():
        if wanted.chosen:
            name = wanted.chosen[role].strip()
            found = [index for index, field in enumerate(row) if field == name]
            found = found or [index for index, field in enumerate(row) if field.casefold() == name.casefold()]
        else:
            plain = [re.sub(r"[\W_]", "", field).lower() for field in row]
            found = [index for index, field in enumerate(plain) if re.fullmatch(pattern, field)]
        if len(found) != 1:
            return None
        columns[role] = found[0]
    return None if _by_position(len(row), wanted) else columns


def _by_position(width: int, wanted: Wanted) -> dict[str, int] | None:
    positions = {str(index + 1): index for index in range(width)}
    if wanted.chosen and all(name in positions for name in wanted.chosen.values()):
        return {role: positions[name] for role, name in wanted.chosen.items()}
    return None


def _which_columns(where: str, row: list[str], wanted: Wanted) -> UserError:
    problem = f"cannot tell which columns hold {', '.join(wanted.names)}"
    if wanted.chosen:
        problem = f"does not have each of the columns {', '.join(wanted.chosen.values())} once"
    listed = ", ".join(field[:40] for field in row[:50])
    return UserError(
        f"{where}: {problem}. Its columns are: {listed}. Set {wanted.setting}, by name or position from 1."
    )
