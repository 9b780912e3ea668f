"""Embeddings with their labels, as safetensors and Parquet. The first rank writes them, a block of rows at a time."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from introfactor.data.graph import Graph
from introfactor.data.storage import building, write_manifest
from introfactor.errors import UserError
from introfactor.tasks.kg.embeddings import Embeddings

FORMAT = 1
BLOCK_BYTES = 2**25

Block = tuple[dict[str, list[str]], np.ndarray]
"""Columns of text, and the rows' vectors."""


def check_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Choose a new one.")


def export(folder: Path, model: Embeddings, graph: Graph, description: dict[str, Any]) -> None:
    """`folder` appears only once it is whole."""
    dim, count = model.relations.shape[1], graph.num_relations

    def entities() -> Iterator[Block]:
        for ids, labels, names in graph.entity_batches(max(1, BLOCK_BYTES // (4 * dim))):
            yield {"label": labels} | ({"name": names} if graph.has_names else {}), model.rows(ids).cpu().numpy()

    def write(blocks: Iterator[Block]) -> None:
        relations = model.relations.cpu().numpy()
        tables = {
            "entities": (graph.num_entities, blocks),
            "relations": (count, iter([({"label": graph.relation_labels}, relations[:count])])),
            "reciprocal_relations": (count, iter([({"label": graph.relation_labels}, relations[count:])])),
        }
        with building(folder.resolve()) as draft:
            _write_tables(draft, tables, dim)
            write_manifest(draft / "model.json", FORMAT, dim=dim, **description)

    def take_part() -> None:
        blocks = entities()
        try:
            if model.world.is_first:
                write(blocks)
        finally:
            # Each block is a collective, so a rank that fails to write goes on gathering until the others are done.
            for _ in blocks if model.world.size > 1 else ():
                pass

    model.world.each(take_part)


def _write_tables(folder: Path, tables: dict[str, tuple[int, Iterator[Block]]], dim: int) -> None:
    with (folder / "embeddings.safetensors").open("wb") as tensors:
        tensors.write(_header({name: (rows, dim) for name, (rows, _) in tables.items()}))
        for name, (_, blocks) in tables.items():
            with ExitStack() as stack:
                writer = None
                for columns, vectors in blocks:
                    vectors = np.ascontiguousarray(vectors, "<f4")
                    tensors.write(vectors.data)
                    table = pa.table({**columns, "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim)})
                    writer = writer or stack.enter_context(
                        pq.ParquetWriter(folder / f"{name}.parquet", table.schema, use_dictionary=False)
                    )
                    writer.write_table(table)


def _header(shapes: dict[str, tuple[int, int]]) -> bytes:
    """The start of a safetensors file of float32 tensors. The library writes only tensors that are whole in memory."""
    entries, offset = {}, 0
    for name, shape in shapes.items():
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [offset, offset + 4 * math.prod(shape)]}
        offset += 4 * math.prod(shape)
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
