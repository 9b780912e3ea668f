"""What the node states start from, after a cache reset and at inference."""

import math

import numpy as np
import torch

from introfactor import seeded
from introfactor.config import KGConfig
from introfactor.models.initial import STATE_STD
from introfactor.tasks.kg.caches import Caches
from introfactor.tasks.kg.features import Features

_ELEMENTS_AT_ONCE = 2**22


class Start:
    """X = scale · F P / rms + noise for features F, and without them noise alone.

    P is the identity if F is as wide as X, and otherwise a random projection that the seed fixes. `rms` is that of the
    training graph's features, so a vector means the same state on every graph.
    """

    def __init__(self, config: KGConfig, features: Features | None, rms: float | None = None) -> None:
        self.features, self._noise = features, config.features.noise
        self._projection = None
        self.description: list[object] = []
        if features:
            self._scale = config.features.scale / (rms or features.rms)
            self.description = [features.fingerprint, self._scale, self._noise]
            if (width := features.width) != (dim := config.model.dim):
                index = torch.arange(width * dim).view(width, dim)
                self._projection = seeded.normal(seeded.stream(config.seed, "projection"), index) / math.sqrt(width)

    def reset(self, caches: Caches, key: int) -> None:
        caches.reset(key)
        if not self.features:
            return
        shard, members = caches.states.shard.mul_(self._noise / STATE_STD), caches.states.placement.index
        projection = None if self._projection is None else self._projection.to(shard)
        step = max(1, _ELEMENTS_AT_ONCE // max(self.features.width, shard.shape[1]))
        for first in range(0, len(shard), step):
            rows = slice(first, first + step)
            vectors = torch.from_numpy(np.array(self.features.vectors[rows if members is None else members[rows]]))
            vectors = vectors.to(shard) * self._scale
            shard[rows] += vectors if projection is None else vectors @ projection
