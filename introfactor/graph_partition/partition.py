"""A partition of the entities, kept in the cache and memory-mapped."""

from pathlib import Path

import numpy as np

from introfactor.data.graph import Graph
from introfactor.data.storage import cached, chunks, map_array
from introfactor.errors import UserError, did_you_mean
from introfactor.graph_partition.balanced import balanced_owners

METHODS = ("balanced", "metis")
# Part of the cache key. Raise it when a method would give other owners, or the files change.
_REVISION = 1


class Partition:
    """Without a folder, the partition into one part. All methods return int64."""

    def __init__(self, num_entities: int, folder: Path | None = None) -> None:
        self.folder = folder
        self.sizes: list[int] = map_array(folder / "sizes.npy").tolist() if folder else [num_entities]
        self.parts = len(self.sizes)
        if folder:
            self._owners, self._rows, self._members = (
                np.asarray(map_array(folder / f"{name}.npy")) for name in ("owners", "rows", "members")
            )

    def __reduce__(self) -> tuple[type, tuple[int, Path | None]]:
        """Sent to another rank, a partition is its folder and not its arrays."""
        return Partition, (sum(self.sizes), self.folder)

    def owner(self, ids: np.ndarray) -> np.ndarray:
        return self._owners[ids].astype(np.int64) if self.folder else np.zeros(np.shape(ids), np.int64)

    def local(self, ids: np.ndarray) -> np.ndarray:
        """Each entity's row in its owner's shard."""
        return self._rows[ids].astype(np.int64) if self.folder else np.array(ids, np.int64)

    def members(self, rank: int) -> np.ndarray:
        """The ids of the rank's rows, ascending. Do not write to them."""
        start = sum(self.sizes[:rank])
        return self._members[start : start + self.sizes[rank]] if self.folder else np.arange(self.sizes[rank])


def partition_graph(graph: Graph, parts: int, method: str, cache_dir: Path) -> Partition:
    if method not in METHODS:
        raise UserError(f"{method} is not a way to partition. {did_you_mean(method, METHODS)}")
    if parts == 1:
        return Partition(graph.num_entities)

    def build(folder: Path) -> None:
        if method == "metis":
            from introfactor.graph_partition.minimum_cut import metis_owners

            owners = metis_owners(graph, degrees(graph), parts)
        else:
            owners = balanced_owners(degrees(graph), parts)
        owners = owners.astype(np.min_scalar_type(parts))
        sizes, members = np.bincount(owners, minlength=parts), np.argsort(owners, kind="stable")
        rows = np.empty(len(owners), np.int32)
        for own in np.split(members, np.cumsum(sizes)[:-1]):
            rows[own] = np.arange(len(own))
        for name, array in {"sizes": sizes, "owners": owners, "rows": rows, "members": members}.items():
            np.save(folder / f"{name}.npy", array)

    name = f"{graph.fingerprint}-{method}-{parts}-{_REVISION}"
    return Partition(graph.num_entities, cached(cache_dir.absolute() / "partitions" / name, build))


def degrees(graph: Graph) -> np.ndarray:
    """How many training queries start at each entity: one for each end of each triple."""
    counts = np.zeros(graph.num_entities, np.int64)
    for chunk in chunks(graph.triples("train")):
        np.add.at(counts, chunk[:, ::2].ravel(), 1)
    return counts
