"""Node states for any graph, from the relations alone: rounds of message passing from fresh states.

A round sums the messages of all edges and updates once. The states of several random starts stand side by side in
one table, whose scores are the mean of theirs.
"""

import hashlib
import time
from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_map_only

from introfactor import seeded
from introfactor.config import KGConfig
from introfactor.console import say
from introfactor.data.graph import Graph
from introfactor.data.storage import digest
from introfactor.models.scores import SCORES
from introfactor.models.softmax import Tiling
from introfactor.parallel.routes import Owners
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.tasks.kg.batches import Queries, SampledBatch, Schedule, WholeBatch
from introfactor.tasks.kg.caches import Caches
from introfactor.tasks.kg.choices import round_negatives
from introfactor.tasks.kg.embeddings import Embeddings
from introfactor.tasks.kg.starts import Start

TRIPLES_AT_ONCE = 512
"""With sampled negatives, the triples that share a sample."""
_WHOLE_TRIPLES_ON_GPU = 2**13
# Part of the cache key. Raise it when the same settings would give other states.
_REVISION = 1


class _Summing(Caches):
    """Caches whose sampled step leaves its messages in `inbox` instead of updating."""

    inbox: Tensor

    def _receive_rows(self, rows: Tensor, messages: Tensor) -> None:
        self.inbox.index_add_(0, rows.to(self.inbox.device), messages.to(self.inbox.device))


class Rounds:
    """Inference on the training triples of `graph`. It has caches of its own, and frees them after each call."""

    def __init__(
        self, config: KGConfig, graph: Graph, start: Start, owners: Owners, world: World, tiling: Tiling
    ) -> None:
        self.config, self.graph, self.start, self.owners, self.world = config, graph, start, owners, world
        self.tiling, self.negatives = tiling, round_negatives(config.inference, graph)
        self._parts = 2 if config.model.score == "complex" else 1
        self._on_host = config.cache.device == "cpu"
        self._has_warned = False

    def infer(self, relations: Tensor, rounds: int, result: Embeddings) -> None:
        """Fill an `empty` result, one start after the other, so that only one has an AdaGrad state at a time."""
        restarts = result.relations.shape[1] // relations.shape[1]
        self._begin(rounds * restarts, "Fewer --rounds or --restarts, or more --ranks, would shorten it.")
        for restart in range(restarts):
            *_, states = self._run(relations, restart, rounds)
            self._place(result, restart, states)

    def ladder(self, relations: Tensor, restarts: int) -> Iterator[tuple[int, Embeddings]]:
        """The result after 1, 2, 3, 4, 6, 8, 12, … and `inference.rounds` rounds. Each overwrites the one before."""
        result, most = self.empty(relations, restarts), self.config.inference.rounds
        self._begin(most * restarts, "Every validation does this; fewer inference.rounds would shorten it.")
        runs = zip(*(self._run(relations, restart, most) for restart in range(restarts)), strict=True)
        for rounds, all_states in enumerate(runs, 1):
            if rounds == most or rounds // (rounds & -rounds) in (1, 3):
                for restart, states in enumerate(all_states):
                    self._place(result, restart, states)
                yield rounds, result

    def empty(self, relations: Tensor, restarts: int) -> Embeddings:
        """Room for the states of all starts. ComplEx keeps all real parts before all imaginary ones."""
        dim = relations.shape[1] * restarts
        states = ShardedTable(self.owners, self.world, dim, self._on_host, relations.dtype)
        repeated = relations.unflatten(1, (self._parts, -1)).repeat(1, 1, restarts).flatten(1) / restarts
        return Embeddings(states, repeated, SCORES[self.config.model.score], self.owners, self.world)

    def describe(self, rounds: int, restarts: int) -> str:
        against = f"{self.negatives:,} sampled negatives" if self.negatives else "all entities"
        return f"{rounds} round{'s' * (rounds > 1)} from {restarts} start{'s' * (restarts > 1)}, against {against}"

    def fingerprint(self, relations: Tensor, rounds: int, restarts: int) -> str:
        """Of everything that `infer`'s result depends on, but for the order of sums."""
        config, weights = self.config, hashlib.sha256(relations.cpu().numpy().tobytes()).hexdigest()
        settings = config.model.model_dump(), config.seed, self.negatives, str(self.tiling.dtype), rounds, restarts
        return digest([_REVISION, weights, self.graph.fingerprint, self.start.description, settings])

    def _place(self, result: Embeddings, restart: int, states: Tensor) -> None:
        part = states.unflatten(1, (self._parts, -1))
        result.states.shard.unflatten(1, (self._parts, -1)).narrow(2, restart * part.shape[2], part.shape[2]).copy_(
            part
        )

    def _run(self, relations: Tensor, restart: int, rounds: int) -> Iterator[Tensor]:
        """This rank's states after each round."""
        key = seeded.stream(self.config.seed, "inference", restart)
        caches = _Summing(self.config.model, self.owners, self.world, self.tiling, self._on_host, relations.dtype)
        self.start.reset(caches, key)
        for index in range(rounds):
            caches.inbox = caches.empty_inbox()
            for batch in self._batches(seeded.stream(key, index)):
                batch = tree_map_only(Tensor, lambda tensor: tensor.to(self.world.device), batch)
                if isinstance(batch, SampledBatch):
                    caches.sampled_step(batch, relations)
                else:
                    caches.send(batch, relations, caches.inbox)
            caches.receive(caches.inbox)
            yield caches.states.shard

    def _batches(self, key: int) -> Iterator[WholeBatch | SampledBatch]:
        """Every edge once, in both directions."""
        graph, triples, place = self.graph, self.graph.triples("train"), (self.owners, self.world.rank)
        size = _WHOLE_TRIPLES_ON_GPU if self.world.device.type == "cuda" and not self.negatives else TRIPLES_AT_ONCE
        count = -(-len(triples) // size)
        samples = Schedule(triples, graph.num_entities, graph.num_relations, 2 * size, key)
        for index in range(count):
            # The triples are sorted by head, so neighbours would give all of a batch to one rank.
            queries = Queries.both_ways(np.asarray(triples[index::count]), graph.num_relations)
            if self.negatives:
                yield SampledBatch.of(queries, samples.negatives(index, self.negatives), *place)
            else:
                yield WholeBatch.of(queries, *place)
            self._advance(1 / count)

    def _begin(self, rounds: int, advice: str) -> None:
        self._began, self._done, self._total, self._advice = time.monotonic(), 0.0, rounds, advice

    def _advance(self, rounds: float) -> None:
        """Three seconds into a long wait, say how long it will be."""
        self._done += rounds
        elapsed = time.monotonic() - self._began
        if elapsed > 3 and self.world.is_first and not self._has_warned:
            self._has_warned, seconds = True, elapsed * self._total / self._done
            if seconds > 30:
                length = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{seconds / 60:.1f} minutes"
                say(f"{self._total:,} rounds of message passing will take about {length}. {self._advice}")
