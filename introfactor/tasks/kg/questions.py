"""What users ask in labels, from Python or in a file, as ids."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from introfactor.data.columns import Wanted
from introfactor.data.files import kind_of
from introfactor.data.graph import Graph
from introfactor.errors import UserError

BLANK = "?"
"""In a file of queries, the head or tail that is asked for."""
_CANDIDATES_HEADER = re.compile(r"(entity|node|candidate)?[ _]?(id|label|name)?s?", re.IGNORECASE)

Row = Sequence[str | None]
"""A head, a relation and a tail."""
Rows = str | Path | Iterable[Row]
"""Rows, or the path of a table of them."""
Candidates = str | Path | Iterable[str]
"""An entity type, the path of a list of labels, or labels."""


def query_ids(rows: Rows, graph: Graph, encoding: str) -> np.ndarray:
    """[queries, 3], with −1 for the head or the tail that each asks for."""
    return _ids(rows, graph, encoding, asks=True)


def triple_ids(rows: Rows, graph: Graph, encoding: str) -> np.ndarray:
    """[triples, 3]"""
    return _ids(rows, graph, encoding, asks=False)


def candidate_ids(candidates: Candidates | None, graph: Graph, encoding: str) -> np.ndarray | None:
    """Ascending and distinct."""
    if candidates is None:
        return None
    where = ""
    if isinstance(candidates, str | Path):
        path = Path(candidates)
        if candidates in graph.entity_types or not path.is_file():
            try:
                return graph.entities_of_type(str(candidates))
            except UserError as error:
                raise UserError(f"The candidates, {candidates}, are not a file. {error}") from None
        candidates, where = _read_candidates(path, graph, encoding), f"{path}: "
    try:
        ids = np.unique(graph.entity_ids(candidates))
    except UserError as error:
        raise UserError(f"{where}{error}") from None
    if not len(ids):
        raise UserError(f"{where}There are no candidates. Give an entity's label on each line.")
    return ids


def _ids(rows: Rows, graph: Graph, encoding: str, asks: bool) -> np.ndarray:
    path = rows if isinstance(rows, str | Path) else None
    given = _read_rows(Path(rows), encoding, asks) if isinstance(rows, str | Path) else list(rows)
    entities: dict[str | None, int] = {None: -1}
    relations = {label: index for index, label in enumerate(graph.relation_labels)}
    ids = np.empty((len(given), 3), np.int64)
    for index, row in enumerate(given):
        try:
            if len(row) != 3 or not row[1] or (row[0] is None) + (row[2] is None) != asks:
                shown = ", ".join(BLANK if field is None else str(field) for field in row)
                need = f"a relation, one of head and tail, and {BLANK} for the other" if asks else "all three"
                raise UserError(f"({shown}) is not a {'query' if asks else 'triple'}. Give {need}.")
            head, relation, tail = row
            for label in (head, tail):
                if label not in entities:
                    [entities[label]] = graph.entity_ids([str(label)])
            kind = relations[relation] if relation in relations else graph.relation_ids([str(relation)])[0]
            ids[index] = entities[head], kind, entities[tail]
        except UserError as error:
            raise UserError(f"{path}, row {index + 1}: {error}" if path else str(error)) from None
    return ids


def _read_rows(path: Path, encoding: str, asks: bool) -> list[Row]:
    from introfactor.data.graph_builder import _TRIPLE_NAMES
    from introfactor.tasks.kg.user_tables import read_batches

    wanted = Wanted(_TRIPLE_NAMES, None, "a header that names the columns head, relation and tail", is_lenient=True)
    return [
        [None if asks and field == BLANK else field for field in row.values()]
        for batch in read_batches(path, wanted, encoding)
        for row in batch.to_pylist()
    ]


def _read_candidates(path: Path, graph: Graph, encoding: str) -> list[str]:
    """The first column. Only a .csv file is split at commas, since labels may hold them."""
    from introfactor.tasks.kg.user_tables import read_batches

    first_column = Wanted({"id": "(?!)"}, {"id": "1"}, "the labels in the first column", is_lenient=True)
    batches = read_batches(path, first_column, encoding, "," if kind_of(path) == ".csv" else "\t")
    labels = [label for batch in batches for label in batch["id"].to_pylist() if label]
    if labels and _CANDIDATES_HEADER.fullmatch(labels[0]):
        # `entity` may be a header, or an entity.
        try:
            graph.entity_ids(labels[:1])
        except UserError:
            return labels[1:]
    return labels
