"""Which row of a table is its header, and which columns hold what."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from introfactor.errors import UserError

Row = tuple[int, list[str]]
"""A line's number and its fields."""

# What pandas calls the row numbers that it saves.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class Wanted:
    """The columns to find in a table."""

    names: dict[str, str]
    """For each role, in the order of a file without a header, a pattern for the names that it usually has."""
    chosen: dict[str, str] | None
    """The user's choice for each role: a name, or a position from 1."""
    setting: str
    """How the user would write that choice."""
    is_lenient: bool = False
    """Whether further columns, and empty fields, may be passed over without asking."""

    @property
    def has_settings(self) -> bool:
        """Whether the config can say how to read the table, which it cannot for a file of queries."""
        return self.setting.startswith("data.")

    @property
    def is_list(self) -> bool:
        """One column is wanted: the first, unless a header says otherwise."""
        return len(self.names) == 1


class Layout(NamedTuple):
    columns: dict[str, int]
    width: int
    skip: int = 0
    """Lines before the data."""
    has_header: bool = True
    doubtful: Row | None = None
    """A first row that was taken for data, but might be a header with unusual names: its field for each role."""


def usual_width(rows: Iterable[Row], least: int) -> tuple[int, int]:
    """The commonest number of fields among the rows that have at least `least`, and how many rows have it."""
    widths = Counter(len(row) for _, row in rows if len(row) >= least)
    return widths.most_common(1)[0] if widths else (least, 0)


def named_layout(path: Path, names: list[str], wanted: Wanted) -> Layout:
    """Of a file whose columns always have names."""
    if columns := _by_position(len(names), wanted) or _by_name(names, wanted):
        return Layout(_confirmed(columns, str(path), names, wanted), len(names))
    if wanted.is_list:
        return Layout(dict.fromkeys(wanted.names, 0), len(names))
    raise which_columns(str(path), names, wanted)


def find_layout(path: Path, rows: list[Row], wanted: Wanted) -> Layout:
    """Of a delimited file, from its first rows."""
    roles = len(wanted.names)
    width, _ = usual_width(rows, min(roles, 3))
    by_position = _by_position(width, wanted)
    full = usual_width(((0, list(filter(None, row))) for _, row in rows), min(roles, 3))[0]

    def is_comment(row: list[str]) -> bool:
        """A row that fills the table is data, since a label may start so too."""
        return row[0].startswith("# ") and sum(map(bool, row)) != full

    for number, row in rows:
        if columns := _by_name(row, replace(wanted, chosen=None) if by_position else wanted):
            columns = by_position or _confirmed(columns, f"{path}, line {number}", row, wanted)
            return Layout(columns, max(width if by_position else 0, len(row)), number)
        if sum(map(bool, row)) >= full and not is_comment(row):
            break  # Titles are narrower than the table, so no header follows a full row.
    else:
        number, row = rows[0]
    skip = next((line for line, fields in rows if not is_comment(fields)), number) - 1
    if by_position:
        doubtful = (number, [row[index] for index in by_position.values()]) if len(row) >= width else None
        return Layout(by_position, width, skip, has_header=False, doubtful=doubtful)
    if wanted.chosen or (any(row[roles:]) and width > roles and not wanted.is_list):
        raise which_columns(f"{path}, line {number}", row, wanted)
    columns = {role: index for index, role in enumerate(wanted.names)}
    return Layout(columns, max(width, roles), skip, has_header=False, doubtful=(number, row[:roles]))


def _by_name(row: list[str], wanted: Wanted) -> dict[str, int] | None:
    """The columns, if `row` is a header that names each role once."""
    if wanted.is_list:
        return _list_column(row, wanted)
    columns = {}
    for role, pattern in wanted.names.items():
        if wanted.chosen:
            name = wanted.chosen[role].strip()
            found = [index for index, field in enumerate(row) if field == name]
            found = found or [index for index, field in enumerate(row) if plain_name(field) == plain_name(name) != ""]
        else:
            found = _matching(row, pattern)
        if len(found) != 1:
            return None
        columns[role] = found[0]
    return columns


def _list_column(row: list[str], wanted: Wanted) -> dict[str, int] | None:
    """The first with a usual name, or else the first after pandas' row numbers. A lone field may always be a label."""
    [(role, pattern)] = wanted.names.items()
    found = _matching(row, pattern)
    if not found and _UNNAMED.fullmatch(row[0]):
        found = [index for index, field in enumerate(row) if not _UNNAMED.fullmatch(field)]
    return {role: found[0]} if found and len(row) > 1 else None


def _matching(row: list[str], pattern: str) -> list[int]:
    return [index for index, field in enumerate(row) if re.fullmatch(pattern, plain_name(field))]


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _by_position(width: int, wanted: Wanted) -> dict[str, int] | None:
    positions = {str(index + 1): index for index in range(width)}
    if wanted.chosen and all(name.strip() in positions for name in wanted.chosen.values()):
        return {role: positions[name.strip()] for role, name in wanted.chosen.items()}
    return None


def _confirmed(columns: dict[str, int], where: str, header: list[str], wanted: Wanted) -> dict[str, int]:
    """A further column may hold types, or mark triples as false, so only the user may pass it over."""
    further = [name for index, name in enumerate(header) if index not in columns.values()]
    if wanted.chosen or wanted.is_lenient or all(map(_UNNAMED.fullmatch, further)):
        return columns
    raise UserError(
        f"{where}: more than {len(columns)} columns: {_listed(header)}. Say which to read, "
        f"for instance with data.columns=[{','.join(header[index] for index in columns.values())}]."
    )


def which_columns(where: str, row: list[str], wanted: Wanted) -> UserError:
    problem = f"cannot tell which columns hold {', '.join(wanted.names)}"
    if wanted.chosen:
        problem = f"does not have each of the columns {', '.join(wanted.chosen.values())} once"
    mend = f"Give it {wanted.setting}"
    if wanted.has_settings:
        mend = f"Set {wanted.setting}, by name or, without a header, by position from 1"
    return UserError(f"{where}: {problem}. Its columns are: {_listed(row)}. {mend}.")


def _listed(row: list[str]) -> str:
    return ", ".join(field[:40] for field in row[:50])
