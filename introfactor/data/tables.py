"""A user's delimited or Parquet file as a query for DuckDB."""

import csv
import glob
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

from introfactor.data.columns import Layout, Row, Wanted, find_layout, named_layout, usual_width
from introfactor.data.files import check_regular, kind_of, numbered_lines, open_text
from introfactor.data.parquet_files import open_parquet
from introfactor.errors import UserError

MAX_LINE = 2**17
_SAMPLE_LINES = 200
_BLOCK = 2**22


@dataclass(frozen=True)
class Table:
    path: Path
    readable: Path
    """The file that DuckDB reads."""
    wanted: Wanted
    layout: Layout
    delimiter: str | None = None
    encoding: str = "utf-8"

    def query(self) -> str:
        """One text column for each role, NULL where it is empty."""
        file, names = literal(glob.escape(str(self.readable))), [f"c{index}" for index in range(self.layout.width)]
        source = f"read_parquet({file}, hive_partitioning=false, binary_as_string=true) AS file({', '.join(names)})"
        if self.delimiter:
            quote, types = literal(_quote(self.delimiter)), dict.fromkeys(names, "VARCHAR")
            # DuckDB's sniffer misreads without a word, so everything is spelt out.
            source = (
                f"read_csv({file}, auto_detect=false, header=false, delim={literal(self.delimiter)}, quote={quote}, "
                f"escape={quote}, comment='', strict_mode=true, null_padding=false, hive_partitioning=false, "
                f"max_line_size={MAX_LINE}, columns={types})"
            )
        fields = (f"{_trimmed(f'c{index}::VARCHAR')} AS {role}" for role, index in self.layout.columns.items())
        return f"SELECT {', '.join(fields)} FROM {source}"

    def check_lines(self) -> None:
        """Raise at the first faulty line. This is slow, so it runs only once a fault is known to exist."""
        if not self.delimiter:
            return
        skip, width = self.layout.skip, self.layout.width
        for number, row in self._data_rows(self.delimiter):
            where = f"{self.path}, line {number}"
            if len(row) < width or any(row[width:]):
                may_be_misread = number == skip + 1 and self.wanted.has_settings
                raise UserError(
                    f"{where}: {len(row)} field{'s' * (len(row) > 1)} where {width} are expected: "
                    f"{self.delimiter.join(row)[:200]!r}. Mend or remove the line"
                    + (f", or set data.delimiter if it is not {self.delimiter!r}." if may_be_misread else ".")
                )
            for role, index in self.layout.columns.items():
                if not row[index] and not self.wanted.is_lenient:
                    raise UserError(f"{where}: the {role.replace('_', ' ')} is empty. Fill it in or remove the line.")

    def place(self, index: int, fields: Sequence[str | None]) -> str:
        """For a message: where the query's row number `index` is, which has these fields."""
        wanted, columns = [field or "" for field in fields], self.layout.columns.values()
        for number, row in self._data_rows(self.delimiter) if self.delimiter else ():
            if [row[column] for column in columns] == wanted:
                return f"{self.path}, line {number}"
        return f"{self.path}, row {index + 1}"

    def _data_rows(self, delimiter: str) -> Iterator[Row]:
        skip = self.layout.skip
        lines = (line for number, line in numbered_lines(self.path, self.encoding, MAX_LINE) if number > skip)
        return _rows(lines, delimiter, skip + 1, self.path)


def literal(text: str | Path) -> str:
    """`text` as an SQL string. Views and COPY cannot take parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def _quote(delimiter: str) -> str:
    return "" if delimiter == "\t" else '"'


def _trimmed(text: str) -> str:
    # Trimming every field would take three times as long as parsing the file.
    is_padded = f"prefix({text}, ' ') OR suffix({text}, ' ') OR {text} = ''"
    return f"CASE WHEN {is_padded} THEN nullif(trim({text}, ' '), '') ELSE {text} END"


def open_table(path: Path, wanted: Wanted, encoding: str, delimiter: str | None, scratch: Path) -> Table | None:
    """None for a text file without rows."""
    check_regular(path)
    if kind_of(path) == ".parquet":
        return _open_parquet(path, wanted)
    lines = dropwhile(lambda entry: entry[1].isspace(), numbered_lines(path, encoding, MAX_LINE))
    if not (start := list(islice(lines, _SAMPLE_LINES))):
        return None
    sample = [line for _, line in start]
    delimiter = delimiter or (_list_delimiter(path, sample) if wanted.is_list else _likeliest_delimiter(sample))
    if not (rows := list(_rows(sample, delimiter, start[0][0]))):
        raise UserError(f"{path}, line {start[0][0]}: the first rows have only empty fields. Remove them.")
    table = Table(
        path, scratch / f"{uuid.uuid4().hex}.csv", wanted, find_layout(path, rows, wanted), delimiter, encoding
    )
    _write_rows(table, delimiter)
    return table


def _open_parquet(path: Path, wanted: Wanted) -> Table:
    with open_parquet(path) as file:
        fields = list(file.schema_arrow)
    layout = named_layout(path, [field.name for field in fields], wanted)
    for field in (fields[index] for index in layout.columns.values()):
        if field.type.num_fields:
            raise UserError(f"{path}: the column {field.name} holds {field.type}. Labels must be text or numbers.")
    return Table(path, path, wanted, layout)


def _write_rows(table: Table, delimiter: str) -> None:
    """Copy the data rows as plain UTF-8 for DuckDB, which reads them three times.

    It would need a downloaded extension for most encodings, and it refuses mixed line ends and lines of spaces.
    """
    blank = re.compile(rf'\n(?:[ \t{re.escape(delimiter)}]|"")+(?=\n)')
    with table.readable.open("w", encoding="utf-8") as copy:
        copy.writelines(blank.sub("", block) for block in _blocks(table))


def _blocks(table: Table) -> Iterator[str]:
    """Whole lines of data, with a line end before and after them."""
    with open_text(table.path, table.encoding) as file:
        skipped = list(islice(file, table.layout.skip))
        while block := file.read(_BLOCK):
            rest = file.readline(MAX_LINE + 1)
            if len(rest) > MAX_LINE or "\0" in block:
                table.check_lines()
            block = f"\n{block}{rest}\n"
            # Files that were joined end to end repeat their header.
            yield block.replace(f"\n{skipped[-1]}", "\n") if table.layout.has_header else block


def _rows(lines: Iterable[str], delimiter: str, first: int = 1, path: Path | None = None) -> Iterator[Row]:
    """The rows that hold something, numbered by their lines from `first`. With `path`, bad quoting is refused."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=_quote(delimiter) or None,
        strict=bool(path),
        skipinitialspace=delimiter != " ",
    )
    start = first
    try:
        for row in reader:
            if "".join(row).strip(" \t"):
                yield start, [field.strip(" ") for field in row]
            start = first + reader.line_num
    except csv.Error as error:
        if path:
            raise UserError(
                f"{path}, line {start}: bad quoting ({error}). Close each quoted field, and double the quotes in it."
            ) from None


def _list_delimiter(path: Path, sample: list[str]) -> str:
    """A list may have a single column, whose labels hold any of these marks. So only a .csv file is cut at them."""
    if kind_of(path) != ".csv":
        return "\t"
    return next((mark for mark in "\t;" if 2 * usual_width(_rows(sample, mark), 2)[1] > len(sample)), ",")


def _likeliest_delimiter(sample: list[str]) -> str:
    """The first that gives many of the rows one width. Those that are likelier to stand inside labels come later."""
    choices = [("\t", 2), *((delimiter, fields) for fields in (3, 2) for delimiter in ";|,"), (" ", 2)]
    fits = [(usual_width(_rows(sample, delimiter), fields)[1], delimiter) for delimiter, fields in choices]
    return next(delimiter for rows, delimiter in fits if 3 * rows >= 2 * max(fits)[0])
