"""Drawing validation and test triples from the training triples."""

from pathlib import Path

import numpy as np

from introfactor.data.storage import ArrayWriter, chunks, map_array
from introfactor.seeded import permute, stream

DEFAULT_FRACTION = 0.05
DEFAULT_MOST = 20_000
_TICKETS = 2**48


def hold_out(
    folder: Path, fractions: dict[str, float | None], seed: int, entities: int, is_target: np.ndarray
) -> dict[str, tuple[int, int]]:
    """Move triples of the target relations from train.npy to the splits in `fractions`. Returns (moved, wanted).

    Each triple draws a ticket, which its mirror shares, and the lowest tickets are held out. An entity or a relation
    that could lose all of its triples keeps the one with the highest ticket.
    """
    train = map_array(folder / "train.npy")
    eligible = sum(int(is_target[chunk[:, 1]].sum()) for chunk in chunks(train))
    wanted = {split: _size(fraction, eligible) for split, fraction in fractions.items()}
    total = sum(wanted.values())
    # More candidates than wanted, since some of them must stay.
    highest = min(1, (4 * total + 100) / max(eligible, 1)) * _TICKETS
    rows, tickets, is_safe = _candidates(train, stream(seed, "split"), highest, entities, is_target)

    nodes = train[rows].astype(np.int64) + np.array([0, entities, 0])
    unsafe, inverse = np.unique(np.where(is_safe[nodes], -1, nodes).ravel(), return_inverse=True)
    keeps = np.full(len(unsafe), -1)
    np.maximum.at(keeps, inverse, np.repeat(tickets, 3))
    is_free = (is_safe[nodes] | (keeps[inverse.reshape(-1, 3)] != tickets[:, None])).all(1)
    order = np.argsort(tickets[is_free], kind="stable")
    rows, tickets = rows[is_free][order], tickets[is_free][order]

    moved, start, share = {}, 0, 0
    for split, size in wanted.items():
        share += size
        stop = -(-min(total, len(rows)) * share // max(total, 1))
        stop = int(tickets.searchsorted(tickets[stop - 1], "right")) if stop else 0
        np.save(folder / f"{split}.npy", train[np.sort(rows[start:stop])])
        moved[split], start = (stop - start, size), stop
    _remove_rows(folder / "train.npy", train, np.sort(rows[:start]))
    return moved


def _size(fraction: float | None, triples: int) -> int:
    if fraction is None:
        return min(max(1, round(DEFAULT_FRACTION * triples)), DEFAULT_MOST)
    return max(1, round(fraction * triples)) if fraction else 0


def _candidates(
    train: np.ndarray, key: int, highest: float, entities: int, is_target: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and tickets of the candidates, and which entities, then relations, occur in some other triple."""
    is_safe = np.zeros(entities + len(is_target), bool)
    rows, tickets, start = [], [], 0
    for chunk in chunks(train):
        heads, relations, tails = chunk.T.astype(np.int64, order="C")
        half = permute(key, (np.minimum(heads, tails) * len(is_target) + relations) % _TICKETS, _TICKETS)
        ticket = permute(key, half ^ np.maximum(heads, tails), _TICKETS)
        is_candidate = is_target[relations] & (ticket < highest)
        for nodes in (heads, tails, entities + relations):
            is_safe[nodes[~is_candidate]] = True
        rows.append(start + np.flatnonzero(is_candidate))
        tickets.append(ticket[is_candidate])
        start += len(chunk)
    return np.concatenate(rows), np.concatenate(tickets), is_safe


def _remove_rows(path: Path, train: np.ndarray, rows: np.ndarray) -> None:
    rest, start = path.with_suffix(".rest"), 0
    with ArrayWriter(rest, np.int32, (3,)) as writer:
        for chunk in chunks(train):
            first, last = rows.searchsorted([start, start + len(chunk)])
            writer.append(np.delete(chunk, rows[first:last] - start, axis=0))
            start += len(chunk)
    rest.replace(path)
