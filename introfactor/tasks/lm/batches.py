"""A data-parallel rank's micro-batches of a global batch."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from introfactor.data.corpus import Corpus
from introfactor.models.group import Group
from introfactor.models.head import IGNORED

MicroBatch = tuple[Tensor, Tensor]
"""Tokens and their targets, each [micro batch, context]."""


class Batches:
    """All ranks get equally many micro-batches of one shape, as ZeRO and compiled code need. Where the batch does not
    divide so, sequences whose targets are ignored fill it up."""

    def __init__(self, corpus: Corpus, context: int, batch_size: int, micro_batch_size: int | None, ranks: Group):
        self.corpus, self.context, self.batch_size = corpus, context, batch_size
        share = math.ceil(batch_size / ranks.size)
        self.count = math.ceil(share / (micro_batch_size or share))
        self._size = math.ceil(share / self.count)
        self._mine = np.arange(ranks.rank * share, min((ranks.rank + 1) * share, batch_size))

    def training(self, step: int, seed: int) -> list[MicroBatch]:
        indices = (step - 1) * self.batch_size + self._mine
        return self._cut(list(self.corpus.sequences(indices, self.context, seed)) if len(indices) else [])

    def held_out(self, split: str, targets: int) -> Iterator[MicroBatch]:
        """Consecutive windows, in which each of the split's first `targets` tokens after its very first is a target once."""
        for first in range(0, targets, self.batch_size * self.context):
            starts = [start for start in (first + self._mine * self.context).tolist() if start < targets]
            yield from self._cut([self.corpus.tokens(split, at, min(at + self.context, targets) + 1) for at in starts])

    def _cut(self, sequences: list[np.ndarray]) -> list[MicroBatch]:
        tokens = np.zeros((self.count * self._size, self.context), np.int64)
        targets = np.full_like(tokens, IGNORED)
        for row, sequence in enumerate(sequences):
            tokens[row, : len(sequence) - 1], targets[row, : len(sequence) - 1] = sequence[:-1], sequence[1:]
        return list(zip(*(torch.from_numpy(each).split(self._size) for each in (tokens, targets)), strict=True))
