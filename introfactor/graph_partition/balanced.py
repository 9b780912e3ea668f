"""Parts with equally many entities and nearly equally many edges, from the degrees alone."""

import numpy as np

_HANDFULS_A_PART = 256


def balanced_owners(degrees: np.ndarray, parts: int) -> np.ndarray:
    """Deal the entities from the highest degree down, each handful to the part that lacks most edges a free row.

    A part that holds a hub lacks few edges, so it waits for the entities of lowest degree.
    """
    order = np.argsort(-degrees, kind="stable")
    dealt = np.concatenate([[0], np.cumsum(degrees[order])])
    free_rows = len(order) // parts + (np.arange(parts) < len(order) % parts)
    lacking = np.full(parts, dealt[-1] / parts)
    most_rows, most_edges = (int(total) // (parts * _HANDFULS_A_PART) for total in (len(order), dealt[-1]))
    owners, start = np.empty(len(order), np.int32), 0
    while start < len(order):
        part = np.where(free_rows > 0, lacking / np.maximum(free_rows, 1), -np.inf).argmax()
        light_enough = dealt.searchsorted(dealt[start] + most_edges, "right") - 1 - start
        stop = start + max(1, min(light_enough, most_rows, free_rows[part]))
        owners[order[start:stop]] = part
        free_rows[part] -= stop - start
        lacking[part] -= dealt[stop] - dealt[start]
        start = stop
    return owners
