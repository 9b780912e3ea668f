"""Files of triples to a prepared graph: read, number, sort, split, and note what was found."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from introfactor.config.data import GraphData
from introfactor.data import ntriples, numbering
from introfactor.data.columns import Wanted
from introfactor.data.edge_index import write_edges
from introfactor.data.files import kind_of
from introfactor.data.graph import FORMAT, MANIFEST, SPLITS, look_up_relations
from introfactor.data.holdout import hold_out
from introfactor.data.storage import chunks, digest, map_array, write_manifest
from introfactor.data.strings import string_files
from introfactor.data.tables import Table, open_table
from introfactor.errors import UserError

_FEW_ENTITIES = 5
_SUFFIX = "(s|id|label|name|node|entity)?"
TRIPLE_NAMES = {
    "head": f"(head|subject|subj|source|src|from|start|h|s|entity1|node1){_SUFFIX}",
    "relation": f"(relation|relationship|predicate|pred|property|rel|edge|metaedge|r|p)(type|{_SUFFIX})",
    "tail": f"(tail|object|obj|target|destination|dst|to|end|t|o|entity2|node2){_SUFFIX}",
}
_ENTITY_NAMES = {
    "id": "(entity|node)?id|entity|node",
    "type": "(entity|node)?(type|kind|category)",
    "name": "(entity|node|display)?(name|label|title|text)",
}


def build_graph(folder: Path, files: dict[str, list[Path]], data: GraphData, given: list[str] | None) -> None:
    """Fill `folder`. `given` is the relations of a trained run."""
    scratch = folder / "scratch"
    scratch.mkdir()
    tables, literals = _open_triples(files, data, scratch)
    names = _open_names(data, scratch)
    with numbering.database(scratch, [table for _, table in tables] + ([names] if names else [])) as connection:
        relations, rows, headers = numbering.number_relations(connection, tables, given)
        guessed = [table for _, table in tables if table.delimiter in (";", "|") and not data.delimiter]
        if guessed and all(label.count(",") > 1 for label in relations):
            raise UserError(
                f"{guessed[0].path}: cut at {guessed[0].delimiter}, every relation has commas, such as {relations[0]}. "
                f"Say which separates the fields: data.delimiter=, or 'data.delimiter={guessed[0].delimiter}'."
            )
        if not rows:
            raise _no_training_triples(files, literals)
        is_target = np.full(len(relations), not data.target_relations)
        is_target[look_up_relations(data.target_relations, relations)] = True
        entities, types = numbering.number_entities(connection, tables, folder)
        named = numbering.name_entities(connection, names, folder) if names else entities
        look_alikes = numbering.count_look_alikes(connection)
        batches = numbering.numbered_rows(connection, relations, scratch)
        dropped = write_edges(folder, scratch, batches, rows, entities, len(relations))
    shutil.rmtree(scratch)
    if not len(map_array(folder / "train.npy")):
        raise _no_training_triples(files, literals)

    counts = {
        "Triples left out because the object is a literal": literals,
        "Repeated triples, counted once": dropped["repeated"],
        "Triples taken out of train because they are also held out": dropped["train"],
        "Triples taken out of valid because they are also in test": dropped["valid"],
        "Labels kept apart from one that differs only by a no-break space or an accent's encoding": look_alikes,
        "Entities without a display name": entities - named,
        **dict(_held_out_findings(folder, entities)),
    }
    notes = [f"{finding}: {count:,}" for finding, count in counts.items() if count]
    notes += [*headers, *_doubts([table for _, table in tables], relations, entities)]
    if given is None and "valid" not in files:
        fractions = {"valid": data.valid_fraction} | ({} if "test" in files else {"test": data.test_fraction})
        notes += _split_notes(hold_out(folder, fractions, data.seed, entities, is_target), data.seed)
    content = [*string_files(folder, "labels"), *(folder / f"{split}.npy" for split in SPLITS)]
    fingerprint = digest(relations, content)
    write_manifest(folder / MANIFEST, FORMAT, fingerprint=fingerprint, relations=relations, types=types, notes=notes)


def _open_triples(files: dict[str, list[Path]], data: GraphData, scratch: Path) -> tuple[list[tuple[str, Table]], int]:
    """Each file's split and table, and the number of RDF literals left out."""
    usual = Wanted(TRIPLE_NAMES, None, "data.columns=[HEAD,RELATION,TAIL]")
    chosen = data.columns.model_dump(exclude_none=True) if data.columns else None
    wanted = Wanted({role: TRIPLE_NAMES.get(role, role) for role in chosen or TRIPLE_NAMES}, chosen, usual.setting)
    tables, literals = [], 0
    for split, paths in files.items():
        for index, path in enumerate(paths):
            if kind_of(path) == ".nt":
                converted = scratch / f"{split}-{index}.parquet"
                literals += ntriples.convert(path, data.encoding, converted)
                table = open_table(converted, usual, data.encoding, None, scratch)
            else:
                table = open_table(path, wanted, data.encoding, data.delimiter, scratch)
            if table:
                tables.append((split, table))
    return tables, literals


def _open_names(data: GraphData, scratch: Path) -> Table | None:
    if not data.entities:
        return None
    typed = bool(data.columns and data.columns.head_type)
    chosen = data.entity_columns.model_dump(exclude_none=True) if data.entity_columns else None
    roles = list(chosen or (("id", "type", "name") if typed else ("id", "name")))
    setting = "data.entity_columns.id and .name" + " and .type" * typed
    wanted = Wanted({role: _ENTITY_NAMES[role] for role in roles}, chosen, setting, is_lenient=True)
    if table := open_table(data.entities, wanted, data.encoding, None, scratch):
        return table
    raise UserError(f"{data.entities} is empty. Give each entity's id and name, or leave data.entities unset.")


def _no_training_triples(files: dict[str, list[Path]], literals: int) -> UserError:
    besides = " that are not also held out" * (len(files) > 1) + f", only {literals:,} with literals" * (literals > 0)
    return UserError(f"{files['train'][0]} holds no triples{besides}. Give one a row: head, relation and tail.")


def _doubts(tables: list[Table], relations: list[str], entities: int) -> Iterator[str]:
    """Signs that a file which could be read was not meant that way."""
    if all(len(relation) > 1 and relation[0] == relation[-1] == '"' for relation in relations):
        yield "Every relation is in quotes, which are part of a label in a file with tabs. Use commas if they are not."
    by_default = [table for table in tables if table.layout.doubtful and not table.wanted.chosen]
    if 2 * len(relations) > entities > _FEW_ENTITIES and by_default:
        yield "That is many relations. If they are not in the second column, say so, as in data.columns=[1,3,2]."


def _held_out_findings(folder: Path, entities: int) -> Iterator[tuple[str, int]]:
    """What makes the given validation and test triples harder, or easier, than they look."""
    train, *held_out = (map_array(folder / f"{split}.npy") for split in SPLITS)
    if not any(map(len, held_out)):
        return
    in_train = np.zeros(entities, bool)
    for chunk in chunks(train):
        in_train[chunk[:, ::2]] = True
    row = np.dtype("i4,i4,i4")
    sorted_rows = np.asarray(train).view(row).ravel()
    for split, triples in zip(SPLITS[1:], held_out, strict=True):
        unseen = mirrored = 0
        for chunk in chunks(triples):
            unseen += int((~in_train[chunk[:, ::2]]).any(1).sum())
            mirrors = np.ascontiguousarray(chunk[:, ::-1]).view(row).ravel()
            mirrored += int((sorted_rows.take(sorted_rows.searchsorted(mirrors), mode="clip") == mirrors).sum())
        yield f"Triples in {split} with an entity that train lacks, kept and ranked", unseen
        yield f"Triples in {split} whose mirror (tail, relation, head) is in train", mirrored


def _split_notes(moved: dict[str, tuple[int, int]], seed: int) -> list[str]:
    got, wanted = map(sum, zip(*moved.values(), strict=True))
    if got < wanted:
        return [
            f"Only {got:,} of {wanted:,} triples could be held out, because every entity and relation must stay in "
            "train. Metrics on so few say little."
        ]
    return [f"Held out {' and '.join(moved)} at random, with data.seed={seed}"] if wanted else []
