"""Which rows of a sharded table go to which rank.

Every rank knows a step's global batch, so each works out the same routes on the host, ahead of the step. The device
then never waits to learn a size, and no ids travel.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


class Owners(Protocol):
    """Who holds each row of a table."""

    @property
    def sizes(self) -> list[int]: ...
    def owner(self, ids: np.ndarray) -> np.ndarray: ...
    def local(self, ids: np.ndarray) -> np.ndarray: ...
    def members(self, rank: int) -> np.ndarray: ...


def index_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(values, np.int64))


class Gather(NamedTuple):
    """A list of rows that every rank needs, by all-gather."""

    rows: Tensor
    """The rows of its shard that this rank sends."""
    places: Tensor
    """Where each row of the list arrives in the gathered buffer."""
    counts: tuple[int, ...]
    """How many rows each rank sends. All pad to the largest, since gloo has no uneven all-gather."""

    @classmethod
    def of(cls, ids: np.ndarray, owners: Owners, rank: int) -> "Gather":
        ranks = len(owners.sizes)
        # A hub may be in most of the list; sent each time, it would pad every rank's part to its own.
        distinct, copies = np.unique(ids, return_inverse=True) if ranks > 1 else (ids, slice(None))
        owner = owners.owner(distinct).astype(np.int64)
        counts, order = np.bincount(owner, minlength=ranks), owner.argsort(kind="stable")
        places = np.empty(len(distinct), np.int64)
        places[order] = (
            np.arange(len(distinct)) + (np.arange(ranks) * counts.max() - (counts.cumsum() - counts))[owner[order]]
        )
        rows = owners.local(distinct[owner == rank])
        return cls(index_tensor(rows), index_tensor(places[copies]), tuple(counts.tolist()))

    def gather(self, own: Tensor) -> Tensor:
        """From this rank's `rows`, the whole list."""
        if len(self.counts) == 1:
            return own
        width = max(self.counts)
        everyone = own.new_empty(len(self.counts) * width, own.shape[1])
        dist.all_gather_into_tensor(everyone, torch.nn.functional.pad(own, (0, 0, 0, width - len(own))))
        return everyone.index_select(0, self.places)

    def scatter(self, messages: Tensor) -> Tensor:
        """From each rank's messages to the whole list, the sums for this rank's `rows`."""
        if len(self.counts) == 1:
            return messages
        own = messages.new_empty(max(self.counts), messages.shape[1])
        everyone = messages.new_zeros(len(self.counts) * len(own), own.shape[1]).index_add_(0, self.places, messages)
        dist.reduce_scatter_tensor(own, everyone)
        return own[: len(self.rows)]


class Cut(NamedTuple):
    """The tails of cut edges, which go to the rank of their head and return, by all-to-all."""

    rows: Tensor
    """The rows of its shard that this rank lends."""
    lent: tuple[int, ...]
    """How many of them go to each rank."""
    borrowed: tuple[int, ...]
    """How many rows come from each rank."""

    @classmethod
    def of(cls, head_owner: np.ndarray, tails: np.ndarray, owners: Owners, rank: int) -> tuple["Cut", np.ndarray]:
        """The route, and the edges that this rank computes: the uncut ones, then the others as their tails arrive."""
        ranks, tail_owner = len(owners.sizes), owners.owner(tails)
        has_head, has_tail = head_owner == rank, tail_owner == rank
        lend, borrow = np.flatnonzero(has_tail & ~has_head), np.flatnonzero(has_head & ~has_tail)
        lend, borrow = lend[head_owner[lend].argsort(kind="stable")], borrow[tail_owner[borrow].argsort(kind="stable")]
        lent, borrowed = (
            np.bincount(each, minlength=ranks).tolist() for each in (head_owner[lend], tail_owner[borrow])
        )
        route = cls(index_tensor(owners.local(tails[lend])), tuple(lent), tuple(borrowed))
        return route, np.concatenate([np.flatnonzero(has_head & has_tail), borrow])

    def lend(self, own: Tensor) -> Tensor:
        """From this rank's `rows`, the rows that it borrows."""
        return _all_to_all(own, self.lent, self.borrowed)

    def give_back(self, messages: Tensor) -> Tensor:
        """From the messages to the borrowed rows, those to this rank's `rows`."""
        return _all_to_all(messages, self.borrowed, self.lent)


def _all_to_all(rows: Tensor, sent: tuple[int, ...], received: tuple[int, ...]) -> Tensor:
    if len(sent) == 1:
        return rows
    arrived = rows.new_empty(sum(received), rows.shape[1])
    dist.all_to_all_single(arrived, rows.contiguous(), list(received), list(sent))
    return arrived
