"""A prepared knowledge graph. Run folders keep one, so its files are a stored format: see docs/data.md."""

import difflib
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from introfactor.data.storage import building, link_files, map_array, ranges, read_manifest
from introfactor.data.strings import Strings, string_files
from introfactor.errors import UserError, did_you_mean

FORMAT = 1
MANIFEST = "graph.json"
SPLITS = ("train", "valid", "test")
TYPE_SEPARATOR = "::"
_LABELS_COMPARED = 20_000


class Graph:
    """Entities are numbered in the order of their labels. Relation `p + num_relations` is the reciprocal of `p`."""

    def __init__(self, folder: Path) -> None:
        manifest = read_manifest(folder / MANIFEST, FORMAT)
        self.folder = folder
        self.fingerprint: str = manifest["fingerprint"]
        self.relation_labels: list[str] = manifest["relations"]
        self.entity_types: list[str] = manifest["types"]
        self.notes: list[str] = manifest["notes"]
        self._triples = {split: map_array(folder / f"{split}.npy") for split in SPLITS}
        self._queries = np.asarray(map_array(folder / "known_queries.npy"))
        self._answers = np.asarray(map_array(folder / "known_answers.npy"))
        self._labels = Strings(folder, "labels")
        self.has_names = string_files(folder, "names")[0].exists()
        self._names = Strings(folder, "names") if self.has_names else self._labels
        self.num_entities = len(self._labels)
        self.num_relations = len(self.relation_labels)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Sent to another rank, a graph is its folder and not its arrays."""
        return Graph, (self.folder,)

    def triples(self, split: str) -> np.ndarray:
        """Read-only int32 `[n, 3]`: head, relation and tail, sorted."""
        if split not in SPLITS:
            raise UserError(f"{split} is not a split. {did_you_mean(split, SPLITS)}")
        return self._triples[split]

    def known(self, anchors: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every answer that any split gives to the queries, as int64 (query's position, answer), ascending."""
        queries = np.asarray(anchors, np.int64) * (2 * self.num_relations) + np.asarray(relations, np.int64)
        starts = self._queries.searchsorted(queries)
        counts = self._queries.searchsorted(queries, "right") - starts
        return np.repeat(np.arange(len(queries)), counts), self._answers[ranges(starts, counts)].astype(np.int64)

    def relation_ids(self, labels: Iterable[str]) -> np.ndarray:
        return look_up_relations(labels, self.relation_labels)

    def entity_labels(self, ids: Iterable[int] | np.ndarray) -> list[str]:
        return self._labels.take(ids)

    def entity_names(self, ids: Iterable[int] | np.ndarray) -> list[str]:
        """Display names. An entity that has none goes by its label."""
        return self._names.take(ids)

    def entity_batches(self, size: int = 2**16) -> Iterator[tuple[np.ndarray, list[str], list[str]]]:
        """All entities in order, as (ids, labels, display names)."""
        for start in range(0, self.num_entities, size):
            ids = np.arange(start, min(start + size, self.num_entities))
            labels = self.entity_labels(ids)
            yield ids, labels, self.entity_names(ids) if self.has_names else labels

    def entity_ids(self, labels: Iterable[str]) -> np.ndarray:
        """A display name, or a label without its type, will do where only one entity has it."""
        return np.array([self._entity_id(str(label)) for label in labels], np.int64)

    def entities_of_type(self, entity_type: str) -> np.ndarray:
        """The ascending ids of the entities labelled `entity_type::…`."""
        prefix = entity_type + TYPE_SEPARATOR
        start, stop = (bisect_left(self._labels, bound) for bound in (prefix, prefix + chr(0x10FFFF)))
        if start == stop:
            hint = "Its entities have no types: name the type columns in data.columns."
            hint = did_you_mean(entity_type, self.entity_types) if self.entity_types else hint
            raise UserError(f"The graph has no entity of type {entity_type}. {hint}")
        return np.arange(start, stop)

    def copy_to(self, folder: Path) -> "Graph":
        """A copy in `folder`, which must be new or hold this graph already."""
        if not (folder / MANIFEST).exists():
            with building(folder) as draft:
                link_files([self.folder / MANIFEST, *self.folder.glob("*.npy")], draft)
        copy = Graph(folder)
        if copy.fingerprint != self.fingerprint:
            raise UserError(f"{folder} holds another graph. Choose a new folder.")
        return copy

    def summary(self) -> str:
        sizes = ", ".join(f"{len(self.triples(split)):,} {split}" for split in SPLITS)
        return f"{self.num_entities:,} entities, {self.num_relations:,} relations; triples: {sizes}"

    def _find(self, label: str) -> list[int]:
        index = bisect_left(self._labels, label)
        return [index] if index < self.num_entities and self._labels[index] == label else []

    def _called(self, label: str) -> list[int]:
        return (
            self._find(label)
            or [index for kind in self.entity_types for index in self._find(kind + TYPE_SEPARATOR + label)]
            or (self._names.find(label) if self.has_names else [])
        )

    def _entity_id(self, label: str) -> int:
        found = next(filter(None, map(self._called, _spellings(label))), [])
        if len(found) > 1:
            choices = ", ".join(self.entity_labels(found[:10]))
            raise UserError(f"{label} could be any of {len(found)} entities. Give a whole label: {choices}.")
        if not found:
            raise UserError(f"The graph has no entity {label}. The nearest are: {', '.join(self._nearest(label))}.")
        return found[0]

    def _nearest(self, label: str) -> list[str]:
        """IRIs that end with `label`, or the most similar labels and names: in a large graph, of those near it."""
        if iris := [index for mark in "/#" for index in self._labels.find(mark + label, whole=False)]:
            return self.entity_labels(iris[:5])
        place = bisect_left(self._labels, label)
        start = max(0, min(place - _LABELS_COMPARED // 2, self.num_entities - _LABELS_COMPARED))
        ids = np.arange(start, min(start + _LABELS_COMPARED, self.num_entities))
        texts = {text.casefold(): text for text in (*self.entity_names(ids), *self.entity_labels(ids))}
        # A high cutoff lets difflib skip most of its comparisons.
        for cutoff in (0.8, 0.5):
            if near := difflib.get_close_matches(label.casefold(), texts, n=5, cutoff=cutoff):
                return [texts[text] for text in near]
        return self.entity_labels(np.arange(max(0, place - 2), min(place + 3, self.num_entities)))


def _spellings(label: str) -> Iterator[str]:
    """As given; then with its accents encoded otherwise, or as the integer that a column with blanks made a float."""
    yield label
    yield from {unicodedata.normalize("NFC", label), unicodedata.normalize("NFD", label)} - {label}
    if re.fullmatch(r"\d{1,15}\.0", label):
        yield label.removesuffix(".0")


def look_up_relations(labels: Iterable[str], relations: list[str]) -> np.ndarray:
    """The positions of `labels` in `relations`."""
    ids = {label: index for index, label in enumerate(relations)}
    try:
        return np.array([ids[label] for label in labels], np.int64)
    except KeyError as error:
        raise UserError(f"The graph has no relation {error.args[0]}. {did_you_mean(error.args[0], ids)}") from None
