"""A data-parallel rank's micro-batches of a global batch."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from introfactor.data.corpus import Corpus
from introfactor.models.group import Group
from introfactor.models.head import IGNORED
from introfactor.tasks.lm.plan import micro_batches

MicroBatch = tuple[Tensor, Tensor]
"""Tokens and their targets, each [micro batch, context]."""


class Batches:
    """All ranks get equally many micro-batches of one shape, as ZeRO and compiled code need. Where the batch does not
    divide so, sequences whose targets are ignored fill it up."""

    def __init__(self, corpus: Corpus, context: int, batch_size: int, micro_batch_size: int | None, ranks: Group):
        self.corpus, self.context, self.batch_size, self.ranks = corpus, context, batch_size, ranks
        self.count, self._size = micro_batches(batch_size, micro_batch_size, ranks.size)
        share = math.ceil(batch_size / ranks.size)
        self._mine = np.arange(ranks.rank * share, min((ranks.rank + 1) * share, batch_size))

    def training(self, step: int, seed: int) -> list[MicroBatch]:
        indices = (step - 1) * self.batch_size + self._mine
        sequences = list(self.corpus.sequences(indices, self.context, seed)) if len(indices) else []
        return [self._filled(sequences[index * self._size :][: self._size]) for index in range(self.count)]

    def held_out(self, split: str, targets: int) -> Iterator[MicroBatch]:
        """Consecutive windows, in which each of the `targets` tokens after the split's first is a target once."""
        context, span = self.context, self._size * self.context
        for first in range(0, targets, span * self.ranks.size):
            starts = range(first + span * self.ranks.rank, targets, context)[: self._size]
            yield self._filled([self.corpus.tokens(split, at, min(at + context, targets) + 1) for at in starts])

    def _filled(self, sequences: list[np.ndarray]) -> MicroBatch:
        tokens = np.zeros((self._size, self.context), np.int64)
        targets = np.full_like(tokens, IGNORED)
        for row, sequence in enumerate(sequences):
            tokens[row, : len(sequence) - 1], targets[row, : len(sequence) - 1] = sequence[:-1], sequence[1:]
        return torch.from_numpy(tokens), torch.from_numpy(targets)
