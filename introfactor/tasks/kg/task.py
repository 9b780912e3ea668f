"""Training the ReFactor GNN."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
from introfactor.tasks.kg import ranking
from introfactor.tasks.kg.batches import Queries, SampledBatch, Schedule, WholeBatch
from introfactor.tasks.kg.caches import Caches
from introfactor.tasks.kg.plan import negatives_for
from introfactor.tasks.kg.replay import Replayed, Step
from introfactor.tasks.task import EngineNeeds, Task, uses_bf16, uses_compiler

STATES, SQUARES, RELATIONS = "states", "states/squares", "relations"
"""The names of X, G and R in a checkpoint."""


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
    metric, higher_is_better, needs = "mrr", True, EngineNeeds()

    def __init__(self, config: KGConfig, world: World) -> None:
        self.config, self.world = config, world
        model, train = config.model, config.train
        self.graph = graph = Graph(world.once(lambda: prepare_graph(config.data, config.cache_dir).folder))
        self.fingerprint = graph.fingerprint

        def partition() -> Any:
            return partition_graph(graph, world.size, config.parallel.partition, config.cache_dir)

        world.once(lambda: partition().sizes)
        self.owners = partition()
        triples = graph.triples("train")
        self.schedule = Schedule(triples, graph.num_entities, graph.num_relations, train.batch_size, config.seed)
        self.steps = train.steps or math.ceil((train.epochs or 1) * self.schedule.steps_per_epoch)
        self.negatives = negatives_for(config, graph.num_entities)
        bf16 = uses_bf16(train, world)
        tiling = Tiling(torch.bfloat16 if bf16 else None, train.micro_batch_size)
        self.caches = Caches(model, self.owners, world, tiling, on_host=config.cache.device == "cpu")
        self.summary = (
            f"ReFactor GNN on {graph.num_entities:,} entities and {len(triples):,} triples, against "
            f"{f'{self.negatives:,} sampled negatives' if self.negatives else 'all entities'}, in "
            f"{'bf16' if bf16 else 'fp32'}"
        )

    def build_model(self) -> nn.Module:
        step: Step = self.caches.sampled_step if self.negatives else self.caches.whole_step
        if self.config.model.gradient == "unrolled":
            step = self.caches.unrolled_step
        # On several ranks the sizes of a rank's routes change from step to step.
        elif self.caches.states.shard.is_cuda and self.world.size == 1 and uses_compiler(self.config.train, self.world):
            step = Replayed(step)
        return Relations(2 * self.graph.num_relations, self.config.model.dim, step, self.schedule.batch_size)

    def build_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adagrad(model.parameters(), self.config.train.learning_rate, fused=True)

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
            self.caches.reset(seeded.stream(self.config.seed, STATES, resets))

    def validate(self, model: nn.Module) -> dict[str, float]:
        triples = ranking.sample(self.graph.triples("valid"), self.config.train.eval_queries)
        if not len(triples):
            return {}
        queries, relations = Queries.both_ways(triples, self.graph.num_relations), model.get_parameter(RELATIONS)
        states, score = self.caches.states, self.caches.layer.score
        ranks = ranking.filtered_ranks(queries, self.graph.known, states, relations, score, self.owners, self.world)
        return ranking.summarise(ranks)

    def keep_data(self, folder: Path) -> None:
        self.graph.copy_to(folder)

    def state(self) -> dict[str, tuple[Tensor, Placement]]:
        tables = {STATES: self.caches.states, SQUARES: self.caches.squares}
        return {name: (table.shard, table.placement) for name, table in tables.items() if table}

    def report(self, step: int, seconds_per_step: float, read_parameter: Callable[[str], Tensor]) -> dict[str, Any]:
        epoch = step / self.schedule.steps_per_epoch
        return {"epoch": epoch, "triples_per_second": self.schedule.batch_size / 2 / seconds_per_step}
