"""Training the ReFactor GNN."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from introfactor import seeded
from introfactor.config import KGConfig
from introfactor.data import prepare_graph
from introfactor.data.graph import Graph
from introfactor.graph_partition import partition_graph
from introfactor.models.initial import STATE_STD, fill
from introfactor.models.softmax import Tiling
from introfactor.models.split import Placement, Split
from introfactor.parallel.world import World
from introfactor.tasks.kg import evaluation, ranking
from introfactor.tasks.kg.batches import Queries, SampledBatch, Schedule, WholeBatch
from introfactor.tasks.kg.caches import Caches
from introfactor.tasks.kg.choices import restart_count, with_penalty
from introfactor.tasks.kg.features import prepare_features
from introfactor.tasks.kg.plan import negatives_for
from introfactor.tasks.kg.rounds import Rounds
from introfactor.tasks.kg.starts import Start
from introfactor.tasks.task import EngineNeeds, Task, uses_bf16, uses_compiler

STATES, SQUARES, RELATIONS = "states", "states/squares", "relations"
"""The names of X, G and R in a checkpoint."""
ROUNDS = "rounds"
"""In the validation scores of a run whose caches reset: the rounds of inference that did best."""
FEATURES = "features"
"""The folder of the node features, within a run's data."""

Step = Callable[[Any, Tensor], tuple[Tensor, Tensor]]

_VALIDATION_RESTARTS = 2
_INDUCTIVE_VALIDATIONS = 4


def tiling_for(config: KGConfig, world: World) -> Tiling:
    return Tiling(torch.bfloat16 if uses_bf16(config.train, world) else None, config.train.micro_batch_size)


class Relations(nn.Module):
    """R, the only parameter. The caches stay outside, or DeepSpeed would copy the first rank's shard to all."""

    def __init__(self, count: int, dim: int, step: Step, batch_size: int) -> None:
        super().__init__()
        self.relations = Split().replicated_parameter(count, dim)
        self._step, self._batch_size = step, batch_size

    def forward(self, batch: WholeBatch | SampledBatch) -> Tensor:
        with torch.no_grad():
            loss, gradient = self._step(batch, self.relations.detach())
        return _KnownGradient.apply(self.relations, loss / self._batch_size, gradient / self._batch_size)


class _KnownGradient(torch.autograd.Function):
    """Hands the engine a gradient that came with the messages."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient * grad, None, None


class KGTask(Task):
    metric, higher_is_better = "mrr", True

    def __init__(self, config: KGConfig, world: World) -> None:
        self.graph = graph = Graph(world.once(lambda: prepare_graph(config.data, config.cache_dir).folder))
        chooses_n3 = config.model.n3 is None
        config = with_penalty(config, graph)
        self.config, self.world, model, train = config, world, config.model, config.train
        self._valid = ranking.sample(
            evaluation.held_out(graph, "valid", config.data.target_relations), train.eval_queries
        )
        self.features = world.once(lambda: prepare_features(config, graph))
        self.fingerprint = graph.fingerprint + (f"+{self.features.fingerprint}" if self.features else "")

        def partition() -> Any:
            return partition_graph(graph, world.size, config.parallel.partition, config.cache_dir)

        world.once(lambda: partition().sizes)
        self.owners = partition()
        triples = graph.triples("train")
        self.schedule = Schedule(triples, graph.num_entities, graph.num_relations, train.batch_size, config.seed)
        self.steps = train.steps or math.ceil((train.epochs or 1) * self.schedule.steps_per_epoch)
        self.negatives = negatives_for(config, graph.num_entities)
        tiling, self.start = tiling_for(config, world), Start(config, self.features)
        self.caches = Caches(model, self.owners, world, tiling, on_host=config.cache.device == "cpu")
        # A recorded step is fixed, but on several ranks the sizes of a rank's routes change, and in a decay α does.
        fixed = self.caches.states.shard.is_cuda and world.size == 1 and model.gradient == "first_order"
        self.needs = EngineNeeds(replay=fixed and not train.decay_fraction and uses_compiler(train, world))
        self.summary = (
            f"ReFactor GNN on {graph.num_entities:,} entities and {len(triples):,} triples, against "
            f"{f'{self.negatives:,} sampled negatives' if self.negatives else 'all entities'}, in "
            f"{'bf16' if tiling.dtype else 'fp32'}{f', with model.n3={model.n3} for its density' * chooses_n3}"
        )
        # The cache of a run that resets is half built at most steps, so such a run is judged by inference.
        self._inference = Rounds(config, graph, self.start, self.owners, world, tiling) if model.layers else None
        if self._inference:
            self.eval_every = math.ceil(self.steps / _INDUCTIVE_VALIDATIONS)

    def build_model(self) -> nn.Module:
        step: Step = self.caches.sampled_step if self.negatives else self.caches.whole_step
        if self.config.model.gradient == "unrolled":
            step = self.caches.unrolled_step
        return Relations(2 * self.graph.num_relations, self.config.model.dim, step, self.schedule.batch_size)

    def build_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        fused = self.world.device.type == "cpu"  # On a GPU, torch 2.11's optimiser refuses to be.
        return torch.optim.Adagrad(model.parameters(), self.config.train.learning_rate, fused=fused)

    def start_parameter(self, out: Tensor, name: str, placement: Placement) -> None:
        fill(out, seeded.normal, seeded.stream(self.config.seed, name), STATE_STD, placement)

    def learning_rate(self, step: int) -> float:
        return self.config.train.learning_rate

    def batch(self, step: int) -> list[tuple[Any, ...]]:
        queries, place = self.schedule.queries(step), (self.owners, self.world.rank)
        if self.negatives:
            return [(SampledBatch.of(queries, self.schedule.negatives(step, self.negatives), *place),)]
        return [(WholeBatch.of(queries, *place),)]

    def before_step(self, step: int) -> None:
        layers = self.config.model.layers
        resets, since = divmod(step - 1, layers * self.schedule.steps_per_epoch) if layers else (0, step - 1)
        if since == 0:
            self.start.reset(self.caches, seeded.stream(self.config.seed, STATES, resets))
        if decay_steps := self.config.train.decay_fraction * self.steps:
            remaining = min(1, (self.steps - step + 1) / decay_steps)
            self.caches.layer = replace(self.caches.layer, step_size=self.config.model.step_size * remaining)

    def validate(self, model: nn.Module) -> dict[str, float]:
        if not len(self._valid):
            return {}
        graph, relations = self.graph, model.get_parameter(RELATIONS).detach()
        queries = Queries.both_ways(self._valid, graph.num_relations)
        if not self._inference:
            states, score = self.caches.states, self.caches.layer.score
            ranks = ranking.filtered_ranks(queries, graph.known, states, relations, score, self.owners, self.world)
            return ranking.summarise(ranks)
        restarts = min(restart_count(self.config.inference, graph), _VALIDATION_RESTARTS)
        results = [
            {**ranking.summarise(ranking.rank(queries, graph.known, embeddings).ranks), ROUNDS: rounds}
            for rounds, embeddings in self._inference.ladder(relations, restarts)
        ]
        return max(results, key=lambda scores: np.nan_to_num(scores[self.metric]))

    def keep_data(self, folder: Path) -> None:
        self.graph.copy_to(folder)
        if self.features:
            self.features.copy_to(folder / FEATURES)

    def state(self) -> dict[str, tuple[Tensor, Placement]]:
        tables = {STATES: self.caches.states, SQUARES: self.caches.squares}
        return {name: (table.shard, table.placement) for name, table in tables.items() if table}

    def report(self, step: int, seconds_per_step: float, read_parameter: Callable[[str], Tensor]) -> dict[str, Any]:
        epoch = step / self.schedule.steps_per_epoch
        return {"epoch": epoch, "triples_per_second": self.schedule.batch_size / 2 / seconds_per_step}
