"""What users ask in labels, from Python or in a file, as ids."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from introfactor.config.data import GraphData
from introfactor.data.columns import Wanted, plain_name
from introfactor.data.graph import Graph
from introfactor.errors import UserError

BLANK = "?"
"""In a file of queries, the head or tail that is asked for."""
_ROLES = ("head", "relation", "tail")
_LABEL_NAMES = "(entity|node|candidate)?(id|label)s?|entit(y|ies)|nodes?|candidates?"
_LONE_HEADER = re.compile(f"{_LABEL_NAMES}|(entity|node|candidate)?names?")
_LIST = Wanted({"label": _LABEL_NAMES}, None, "a column named entity", is_lenient=True)

Row = Sequence[str | None] | Mapping[str, str | None]
"""A head, a relation and a tail, in that order or by those names."""
Rows = str | Path | Iterable[Row]
"""Rows, or the path of a table of them."""
Candidates = str | Path | Iterable[str]
"""An entity type, the path of a list of labels, or labels."""


def query_ids(rows: Rows, graph: Graph, data: GraphData) -> np.ndarray:
    """[queries, 3], with −1 for the head or the tail that each asks for."""
    return _ids(rows, graph, data, asks=True)


def triple_ids(rows: Rows, graph: Graph, data: GraphData) -> np.ndarray:
    """[triples, 3]"""
    return _ids(rows, graph, data, asks=False)


def candidate_ids(candidates: Candidates | None, graph: Graph, data: GraphData) -> np.ndarray | None:
    """Ascending and distinct."""
    if candidates is None:
        return None
    if not isinstance(candidates, str | Path):
        ids = graph.entity_ids(candidates)
    elif candidates in graph.entity_types or not Path(candidates).exists():
        try:
            ids = graph.entities_of_type(str(candidates))
        except UserError as error:
            raise UserError(f"The candidates, {candidates}, are not a file. {error}") from None
    else:
        ids = np.fromiter(_listed_entities(Path(candidates), graph, data), np.int64)
    if not len(ids):
        where = f"{candidates}: " if isinstance(candidates, str | Path) else ""
        raise UserError(f"{where}There are no candidates. Give at least one entity's label.")
    return np.unique(ids)


def _ids(rows: Rows, graph: Graph, data: GraphData, asks: bool) -> np.ndarray:
    if isinstance(rows, str | Path):
        found = _file_ids(Path(rows), graph, data, asks)
    else:
        found = list(_looked_up(rows, graph, asks, None))
    return np.array(found, np.int64).reshape(-1, 3)


def _looked_up(rows: Iterable[Row], graph: Graph, asks: bool, blank: str | None) -> Iterator[tuple[int, int, int]]:
    """`blank` is how the user writes the end that a query asks for. In a triple it is a label like any other."""
    absent = (None, blank) if asks else (None,)
    entities = dict.fromkeys(absent, -1)
    relations = {label: index for index, label in enumerate(graph.relation_labels)}
    for given in rows:
        row = [given.get(role) for role in _ROLES] if isinstance(given, Mapping) else given
        row = [row] if isinstance(row, str | None) else row
        if len(row) != 3 or row[1] in (None, "") or sum(end in absent for end in row[::2]) != asks:
            need = f"a relation, one of head and tail, and {blank} for the other" if asks else "all three"
            shown = ", ".join(str(blank if field is None else field) for field in row)
            raise UserError(f"({shown}) is not a {'query' if asks else 'triple'}. Give {need}.")
        head, relation, tail = row
        for label in (head, tail):
            if label not in entities:
                [entities[label]] = graph.entity_ids([str(label)])
        kind = relations[relation] if relation in relations else graph.relation_ids([str(relation)])[0]
        yield entities[head], kind, entities[tail]


def _file_ids(path: Path, graph: Graph, data: GraphData, asks: bool) -> list[tuple[int, int, int]]:
    from introfactor.data.graph_builder import TRIPLE_NAMES
    from introfactor.tasks.kg.user_tables import read_rows

    wanted = Wanted(TRIPLE_NAMES, None, "a header that names the columns head, relation and tail", is_lenient=True)
    table, rows = read_rows(path, wanted, data.encoding)
    if not rows:
        raise UserError(f"{path} has no rows under its header. Give one {'query' if asks else 'triple'} a row.")
    if not table.layout.has_header and _fits_other_order(rows, graph, data, asks):
        raise UserError(
            f"{path} has no header, and its rows can be read in the order of the run's data.columns. "
            f"Give it {wanted.setting}."
        )
    found: list[tuple[int, int, int]] = []
    try:
        found.extend(_looked_up(rows, graph, asks, BLANK))
    except UserError as error:
        raise UserError(f"{table.place(len(found), rows[len(found)])}: {error}") from None
    return found


def _fits_other_order(rows: list[list[str | None]], graph: Graph, data: GraphData, asks: bool) -> bool:
    """Whether the run's own files had their three columns in another order, in which all `rows` make sense."""
    positions = [getattr(data.columns, role, "").strip() for role in _ROLES]
    if sorted(positions) != ["1", "2", "3"] or positions == sorted(positions):
        return False
    try:
        list(_looked_up(([row[int(each) - 1] for each in positions] for row in rows), graph, asks, BLANK))
    except UserError:
        return False
    return True


def _listed_entities(path: Path, graph: Graph, data: GraphData) -> Iterator[int]:
    from introfactor.tasks.kg.user_tables import read_rows

    table, rows = read_rows(path, _LIST, data.encoding)
    labels = [(index, label) for index, (label,) in enumerate(rows) if label]
    if len(labels) == 1 and table.layout.width > 1 and not table.layout.has_header:
        raise UserError(f"{path} has one row of {table.layout.width} fields. Give each label a line of its own.")
    for index, label in labels:
        try:
            yield from graph.entity_ids([label])
        except UserError as error:
            # Alone on the first line, `entity` may be a header, or an entity.
            may_be_header = index == labels[0][0] and not table.layout.has_header
            if not (may_be_header and _LONE_HEADER.fullmatch(plain_name(label))):
                hint = " If this line is a header, call the column entity." * may_be_header
                raise UserError(f"{table.place(index, [label])}: {error}{hint}") from None
