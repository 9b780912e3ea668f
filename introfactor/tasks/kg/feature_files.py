"""From a user's file of vectors or of text to the array of a graph's features, a batch of rows at a time."""

import math
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from introfactor.config import KGConfig
from introfactor.console import say
from introfactor.data.columns import Wanted
from introfactor.data.files import kind_of
from introfactor.data.graph import Graph
from introfactor.data.parquet_files import open_parquet
from introfactor.data.storage import write_manifest
from introfactor.errors import UserError
from introfactor.tasks.kg.features import FORMAT, MANIFEST, VECTORS, download_encoder
from introfactor.tasks.kg.user_tables import opened

_ROWS_AT_ONCE = 2**12
_TEXT_COLUMNS = Wanted(
    {"id": "(entity|node)?(id|label)|entity|node", "text": "(entity|node)?(text|description|definition|abstract|name)"},
    None,
    "a header that names the columns id and text",
    is_lenient=True,
)

Rows = Iterator[tuple[np.ndarray, np.ndarray]]
"""Batches of entity ids and their vectors."""


def write_features(folder: Path, config: KGConfig, graph: Graph, fingerprint: str) -> None:
    path, scratch = config.features.path or config.features.text, folder / "scratch"
    assert path
    if config.features.text:
        rows = _encoded(path, config, graph)
    elif kind_of(path) == ".parquet":
        rows = _from_parquet(path, graph)
    elif kind_of(path) == ".npz":
        rows = _from_npz(path, graph, scratch)
    else:
        raise UserError(f"{path}: vectors are read from .parquet and .npz files. For text, set features.text instead.")
    out, is_missing, squares = None, np.ones(graph.num_entities, bool), 0.0
    for ids, vectors in rows:
        with np.errstate(over="ignore"):
            vectors = vectors.astype(np.float32)
        if out is None:
            shape = (graph.num_entities, vectors.shape[1])
            out = np.lib.format.open_memmap(folder / VECTORS, "w+", np.float32, shape)
        if not (is_finite := np.isfinite(vectors).all(1)).all():
            [label] = graph.entity_labels(ids[~is_finite][:1])
            raise UserError(f"{path}: the vector of {label} has a missing or infinite value. Mend or remove its row.")
        out[ids], is_missing[ids] = vectors, False
        squares += np.square(vectors, dtype=np.float64).sum()
    if out is None or not squares:
        raise UserError(f"{path}: all vectors of the graph's entities are zero. Give other features.")
    out.flush()
    shutil.rmtree(scratch, ignore_errors=True)
    missing = np.flatnonzero(is_missing)
    rms = math.sqrt(squares / ((len(out) - len(missing)) * out.shape[1]))
    findings = {"rms": rms, "missing": len(missing), "example": "".join(graph.entity_labels(missing[:1]))}
    write_manifest(folder / MANIFEST, FORMAT, fingerprint=fingerprint, **findings)


def _graph_labels(graph: Graph) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(batch, pa.large_string()) for _, batch, _ in graph.entity_batches()])


def _entity_ids(path: Path, labels: pa.Array | pa.ChunkedArray, known: pa.ChunkedArray) -> np.ndarray:
    """Each row's entity, or −1 where its label is not among the graph's `known` ones."""
    ids = np.asarray(pc.index_in(labels.cast(pa.large_string()), value_set=known).fill_null(-1), np.int64)
    counts = np.bincount(ids[ids >= 0], minlength=1)
    if not counts.any():
        first = f" Its first label is {labels[0].as_py()}." if len(labels) else ""
        raise UserError(f"{path} has no row for any entity, such as {known[0]}.{first} Use the labels of the triples.")
    if counts.max() > 1:
        raise UserError(f"{path} has {counts.max()} rows for {known[int(counts.argmax())]}. Keep one of them.")
    return ids


def _matched(ids: np.ndarray, batches: Iterator[Any], vectors_of: Callable[[Any, np.ndarray], np.ndarray]) -> Rows:
    """`vectors_of(batch, rows)` is asked only for the rows that are entities of the graph."""
    start = 0
    for batch in batches:
        own, start = ids[start : start + len(batch)], start + len(batch)
        if len(rows := np.flatnonzero(own >= 0)):
            yield own[rows], vectors_of(batch, rows)


def _encoded(path: Path, config: KGConfig, graph: Graph) -> Rows:
    from introfactor.tasks.kg.encoder import Encoder

    def batches() -> Iterator[pa.RecordBatch]:
        with opened(path, _TEXT_COLUMNS, config.data.encoding) as (_, given):
            yield from (batch.filter(batch["text"].is_valid()) for batch in given)

    ids = _entity_ids(path, pa.chunked_array([batch["id"] for batch in batches()], pa.string()), _graph_labels(graph))
    folder, total = download_encoder(config.features, config.cache_dir), np.count_nonzero(ids >= 0)
    assert folder
    encode, done, said = Encoder(folder, config.features.max_tokens), 0, time.monotonic()
    say(f"Encoding the text of {total:,} entities with {config.features.encoder}")
    for own, vectors in _matched(ids, batches(), lambda batch, rows: encode(batch["text"].take(rows).to_pylist())):
        yield own, vectors
        done += len(own)
        if time.monotonic() - said > 30:
            said = time.monotonic()
            say(f"  {done:,} of {total:,}")


def _from_parquet(path: Path, graph: Graph) -> Rows:
    with open_parquet(path) as file:
        choices, columns = _parquet_columns(path, file.schema_arrow)
        known = _graph_labels(graph)

        def entities_in(name: str) -> int:
            return int(pc.sum(pc.is_in(known, file.read([name])[0].cast(pa.large_string()))).as_py())

        # `label` may hold classes, and a column of text may hold names.
        label = max(choices, key=entities_in) if len(choices) > 1 else choices[0]
        ids, widths = _entity_ids(path, file.read([label])[0], known), set()

        def vectors_of(batch: pa.RecordBatch, rows: np.ndarray) -> np.ndarray:
            batch = batch.take(rows)
            if not batch[0].type.num_fields:
                return np.stack([np.asarray(column, np.float64) for column in batch.columns], 1)
            widths.update(pc.list_value_length(batch[0]).fill_null(0).unique().to_pylist())
            if len(widths) > 1:
                raise UserError(f"{path} has vectors of {min(widths)} and of {max(widths)} numbers. Make them alike.")
            return np.asarray(batch[0].flatten()).reshape(len(rows), -1)

        yield from _matched(ids, file.iter_batches(_ROWS_AT_ONCE, columns=columns), vectors_of)


def _parquet_columns(path: Path, schema: pa.Schema) -> tuple[list[str], list[str]]:
    """The columns that may hold the labels, likeliest first; and one column of lists, or one for each feature."""

    def is_number(kind: pa.DataType) -> bool:
        return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)

    plain = [field for field in schema if not field.type.num_fields]
    lists = [field.name for field in schema if field.type.num_fields == 1 and is_number(field.type.field(0).type)]
    named = [field.name for field in plain if field.name.lower() in ("label", "entity", "id")]
    texts = [field.name for field in plain if "string" in str(field.type)]
    others = [field.name for field in plain if not is_number(field.type)]
    choices = sorted(dict.fromkeys(named + texts), key=lambda name: name not in texts) or others[:1]
    # pandas saves row numbers as __index_level_0__.
    numbers = [field.name for field in plain if is_number(field.type) and not field.name.startswith("__index")]
    columns = lists or [name for name in numbers if name not in named]
    if not choices or not columns or len(lists) > 1:
        raise UserError(
            f"{path} has the columns {', '.join(schema.names[:50])}. Give a column of labels, and either one column "
            "of lists of numbers or a column of numbers for each feature."
        )
    return choices, columns


def _from_npz(path: Path, graph: Graph, scratch: Path) -> Rows:
    try:
        # Unpacked first, because numpy maps only a plain .npy file.
        with zipfile.ZipFile(path) as archive:
            files = [archive.extract(f"{name}.npy", scratch) for name in ("labels", "features")]
        labels, vectors = (np.load(file, mmap_mode="r") for file in files)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise UserError(
            f"{path} cannot be read ({error}). Write it with "
            "numpy.savez(path, labels=numpy.array(labels, str), features=vectors)."
        ) from None
    if vectors.ndim != 2 or labels.shape != vectors.shape[:1] or vectors.dtype.kind not in "biuf":
        raise UserError(
            f"{path}: labels is {list(labels.shape)}, and features is {list(vectors.shape)} of {vectors.dtype}. "
            "Give n labels and [n, width] numbers."
        )
    batches = (vectors[start : start + _ROWS_AT_ONCE] for start in range(0, len(vectors), _ROWS_AT_ONCE))
    ids = _entity_ids(path, pa.array(labels), _graph_labels(graph))
    yield from _matched(ids, batches, lambda batch, rows: batch[rows])
