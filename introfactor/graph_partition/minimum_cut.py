"""Parts that cut few edges: METIS, then as few moves as it takes to even out both entities and edges."""

from typing import NamedTuple

import numpy as np

from introfactor.data.graph import Graph
from introfactor.data.storage import ranges
from introfactor.errors import UserError
from introfactor.graph_partition.balanced import balanced_owners

# How far a part may be from even, in entities and in edges.
TOLERANCES = np.array([0.1, 0.3])
_FEWEST_ENTITIES_A_PART = 10
_MOVES_A_PART = 30


class Adjacency(NamedTuple):
    """The undirected graph without self-loops, by rows. A weight counts the triples between two entities."""

    starts: np.ndarray
    neighbours: np.ndarray
    weights: np.ndarray


def metis_owners(graph: Graph, degrees: np.ndarray, parts: int) -> np.ndarray:
    adjacency = _adjacency(graph)
    if len(degrees) < _FEWEST_ENTITIES_A_PART * parts or not len(adjacency.neighbours):
        return balanced_owners(degrees, parts)  # METIS leaves parts empty, and prints complaints, on such graphs.
    try:
        import pymetis
    except ImportError:
        raise UserError("parallel.partition=metis needs pymetis. Install it, or choose balanced.") from None

    # Each entity's share of an even part, in entities and in edges.
    shares = parts * np.stack([np.full(len(degrees), 1 / len(degrees)), degrees / degrees.sum()], 1)
    # pymetis balances one weight only, so each share counts in it by how little it may be off.
    weights = shares @ (1 / TOLERANCES)
    weights = np.minimum(weights, weights.sum() / (2 * parts))
    result = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(adjacency.starts, adjacency.neighbours),
        vweights=np.rint(16 * weights / weights.mean()).astype(np.int64),
        eweights=adjacency.weights,
        recursive=False,
        options=pymetis.Options(seed=0),
    )
    owners = np.array(result.vertex_part, np.int32)
    _even_out(owners, shares, adjacency, parts, _limits(degrees, parts))
    # Where hubs put both limits out of reach, the one that decides memory must still hold.
    _even_out(owners, shares[:, :1], adjacency, parts, TOLERANCES[:1])
    return owners


def _adjacency(graph: Graph) -> Adjacency:
    triples, count = graph.triples("train"), graph.num_entities
    heads, tails = triples[triples[:, 0] != triples[:, 2]][:, ::2].T.astype(np.int64)
    pairs, weights = np.unique(np.concatenate([heads * count + tails, tails * count + heads]), return_counts=True)
    return Adjacency(pairs.searchsorted(np.arange(count + 1) * count), pairs % count, weights)


def _limits(degrees: np.ndarray, parts: int) -> np.ndarray:
    """The tolerances, with that for edges widened where hubs keep even `balanced` from meeting it."""
    best = np.bincount(balanced_owners(degrees, parts), degrees) * parts / degrees.sum()
    off = np.abs(best - 1).max()
    return TOLERANCES if off < TOLERANCES[1] else TOLERANCES + np.array([0, off])


def _even_out(owners: np.ndarray, shares: np.ndarray, adjacency: Adjacency, parts: int, limits: np.ndarray) -> None:
    """Change `owners` until every part's sum of each column of `shares` is within its limit of 1."""
    loads = np.stack([np.bincount(owners, column, parts) for column in shares.T], 1)
    is_stuck = np.zeros(loads.shape, bool)
    for _ in range(_MOVES_A_PART * parts):
        excess = np.where(is_stuck, 0, np.abs(loads - 1) / limits)
        part, column = np.unravel_index(excess.argmax(), excess.shape)
        if excess[part, column] <= 1:
            return
        load = loads[:, column]
        giver, taker = (part, load.argmin()) if load[part] > 1 else (load.argmax(), part)
        room = (load[giver] - load[taker]) / 2
        movable = np.flatnonzero((owners == giver) & (shares[:, column] <= room) & (shares[:, column] > 0))
        if not len(movable):
            is_stuck[part, column] = True
            continue
        # The half that changes the other load least.
        leaning = shares[movable, column] / shares[movable].sum(1)
        movable = movable[leaning >= np.median(leaning)]
        loss = _added_cut(movable, owners, adjacency, int(giver), int(taker)) / shares[movable, column]
        movable = movable[np.argsort(loss, kind="stable")]
        wanted = min(room, abs(load[part] - 1) - 0.8 * limits[column])
        moved = movable[: max(1, np.cumsum(shares[movable, column]).searchsorted(wanted, "right"))]
        owners[moved] = taker
        loads[giver] -= shares[moved].sum(0)
        loads[taker] += shares[moved].sum(0)


def _added_cut(entities: np.ndarray, owners: np.ndarray, adjacency: Adjacency, giver: int, taker: int) -> np.ndarray:
    """How many more triples are cut if one of the entities moves."""
    counts = adjacency.starts[entities + 1] - adjacency.starts[entities]
    edges = ranges(adjacency.starts[entities], counts)
    homes = owners[adjacency.neighbours[edges]]
    change = adjacency.weights[edges] * ((homes == giver).astype(np.int8) - (homes == taker))
    return np.bincount(np.repeat(np.arange(len(entities)), counts), change, len(entities))
