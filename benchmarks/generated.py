"""Graphs and text of any size."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from introfactor.seeded import permute, stream

FB15K_237 = 14_541, 237, 272_115
"""Entities, relations and triples."""
VOCAB_SIZE = 50_257


def generate_triples(
    entities: int, triples: int, relations: int = 100, communities: int = 1, mixing: float = 0.05, seed: int = 0
) -> Iterator[np.ndarray]:
    """Batches of `[n, 3]` ids. Every entity is a head if there are enough triples, and tails follow a power law.

    All but `mixing` of the tails lie in the head's community. Ids say nothing about communities or degrees.
    """
    random, size = np.random.default_rng(seed), entities // communities
    for start in range(0, triples, 2**20):
        heads = permute(stream(seed, "heads"), np.arange(start, min(start + 2**20, triples)) % entities, entities)
        community = np.minimum(heads // size, communities - 1)
        community = np.where(random.random(len(heads)) < mixing, random.integers(0, communities, len(heads)), community)
        tails = community * size + (size * random.random(len(heads)) ** 3).astype(np.int64)
        heads, tails = (permute(stream(seed, "ids"), ids, entities) for ids in (heads, tails))
        yield np.stack([heads, random.integers(0, relations, len(heads)), tails], 1)


def write_graph(path: Path, entities: int, triples: int, **shape: Any) -> Path:
    """A TSV file of `generate_triples`, with labels such as Q42 and P7. A few triples may occur twice."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for batch in generate_triples(entities, triples, **shape):
            ids = (pa.array(column).cast(pa.string()) for column in batch.T)
            labels = [pc.binary_join_element_wise(*pair, "") for pair in zip("QPQ", ids, strict=True)]
            pyarrow.csv.write_csv(pa.table(labels, names=["head", "relation", "tail"]), file, options)
    return path


def graph(folder: Path, entities: int, relations: int, triples: int) -> Path:
    path = folder / f"graph-{entities}-{relations}-{triples}.tsv"
    return path if path.exists() else write_graph(path, entities, triples, relations=relations)


def write_documents(path: Path, megabytes: float, seed: int = 0) -> Path:
    """JSON Lines of English: documents of 1 to 40 paragraphs drawn from Python's documentation."""
    from pydoc_data.topics import topics

    paragraphs = [part for name in sorted(topics) for part in topics[name].split("\n\n")]
    random, written = np.random.default_rng(seed), 0
    with path.open("w", encoding="utf-8") as file:
        while written < megabytes * 1e6:
            chosen = random.integers(0, len(paragraphs), random.integers(1, 41))
            written += file.write(json.dumps({"text": "\n\n".join(paragraphs[index] for index in chosen)}) + "\n")
    return path


def random_corpus(folder: Path, tokens: int = 2**23) -> list[str]:
    """Settings for one document of Zipf-distributed tokens in Megatron's format, which needs no tokenizer."""
    (np.random.default_rng(0).zipf(1.2, tokens) % VOCAB_SIZE).astype("<u2").tofile(folder / "tokens.bin")
    (folder / "tokens.idx").write_bytes(struct.pack("<9sQBQQiqqq", b"MMIDIDX\0\0", 1, 8, 1, 2, tokens, 0, 0, 1))
    return [f"data.path={folder / 'tokens.idx'}", "data.tokenizer=bytes", f"data.vocab_size={VOCAB_SIZE}"]
