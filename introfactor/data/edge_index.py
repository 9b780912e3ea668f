"""Numbered triples to sorted splits without repeats, and to the index of known answers, by one sort on disk."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from introfactor.data.graph import SPLITS
from introfactor.data.storage import ArrayWriter, chunks

BUCKET_ROWS = 2**24
_LAST_SPLIT = len(SPLITS) - 1


def write_edges(
    folder: Path, scratch: Path, batches: Iterable[list[np.ndarray]], rows: int, entities: int, relations: int
) -> Counter[str]:
    """Write the splits and the index. A triple in several splits stays in the last of them.

    Returns how many rows were dropped: `repeated` within a split, and `train` or `valid` for being in a later split.
    """
    dropped: Counter[str] = Counter()
    with ExitStack() as stack:
        splits = [stack.enter_context(ArrayWriter(folder / f"{split}.npy", np.int32, (3,))) for split in SPLITS]
        known_queries = stack.enter_context(ArrayWriter(folder / "known_queries.npy", np.int64))
        known_answers = stack.enter_context(ArrayWriter(folder / "known_answers.npy", np.int32))
        for queries, answers, split, is_new, is_repeat in _sorted(scratch, batches, rows, entities, relations):
            known_queries.append(queries[is_new])
            known_answers.append(answers[is_new])
            heads = queries // (2 * relations)
            relation = queries - heads * (2 * relations)
            forward = relation < relations
            dropped["repeated"] += int(np.count_nonzero(forward & is_repeat))
            for index, writer in enumerate(splits):
                mine = forward & (split == index)
                kept = np.flatnonzero(mine & is_new)
                writer.append(np.stack([heads[kept], relation[kept], answers[kept]], 1, dtype=np.int32))
                dropped[SPLITS[index]] += int(np.count_nonzero(mine & ~is_repeat)) - len(kept)
    return dropped


def _sorted(
    scratch: Path, batches: Iterable[list[np.ndarray]], rows: int, entities: int, relations: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """Both directions of every row, in order: query, answer, split, is it a new edge, is it the row before again.

    A row is packed into one int64 and appended to the bucket of its range of queries, and each bucket is sorted in
    memory. numpy sorts plain integers several times faster than DuckDB sorts rows.
    """
    answer_bits = (entities - 1).bit_length()
    queries_a_bucket = max(1, entities * relations * BUCKET_ROWS // rows)
    query_bits = min(queries_a_bucket.bit_length() - 1, 61 - answer_bits)
    buckets = ((2 * entities * relations - 1) >> query_bits) + 1
    for heads, relation, tails, split in batches:
        for anchors, direction, answers in ((heads, 0, tails), (tails, relations, heads)):
            queries = anchors * (2 * relations) + (relation + direction)
            packed = ((queries & ((1 << query_bits) - 1)) << answer_bits | answers) << 2 | (_LAST_SPLIT - split)
            bucket = (queries >> query_bits).astype(np.min_scalar_type(buckets))
            bounds = np.cumsum(np.bincount(bucket))[:-1]
            for index, part in enumerate(np.split(packed[np.argsort(bucket, kind="stable")], bounds)):
                with (scratch / f"bucket-{index}").open("ab") as file:
                    file.write(part.data)
    for index in range(buckets):
        if not (path := scratch / f"bucket-{index}").exists():
            continue
        in_bucket = np.fromfile(path, np.int64)
        path.unlink()
        in_bucket.sort()
        last = -1
        for packed in chunks(in_bucket):
            change = packed ^ np.concatenate([[last], packed[:-1]])
            queries = (packed >> (answer_bits + 2)) + (index << query_bits)
            answers = (packed >> 2) & ((1 << answer_bits) - 1)
            yield queries, answers, _LAST_SPLIT - (packed & 3), change >> 2 != 0, change == 0
            last = packed[-1]
