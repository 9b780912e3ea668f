"""Settings of the ReFactor GNN."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from introfactor.config.common import RunSettings, TrainSettings
from introfactor.config.data import GraphData
from introfactor.config.kg_inference import FeatureSettings, InferenceSettings
from introfactor.config.section import Fraction, Section


class KGModel(Section):
    dim: PositiveInt = 256
    """Real numbers in a node state; `complex` pairs them up."""
    score: Literal["distmult", "complex"] = "complex"
    """The factorisation model whose optimiser step is the message."""
    negatives: Literal["all"] | PositiveInt | None = None
    """Candidates of a step: all entities, or a sample that the batch shares. Unset: by the graph's size."""
    layers: PositiveInt | None = None
    """Passes over the graph between cache resets. Unset: never, the transductive model."""
    gradient: Literal["first_order", "unrolled"] = "first_order"
    """How the relations learn: from the message's own softmax, or through the layer."""
    optimizer: Literal["adagrad", "sgd"] = "adagrad"
    """The update of the node states."""
    step_size: PositiveFloat = 0.1
    """α, the step of the node states."""
    n3: NonNegativeFloat | None = 0.05
    """λ, the weight of the N3 penalty. `null`: from 0.003 on a dense graph to 0.05 on a sparse one."""
    relation_prediction: NonNegativeFloat = 0
    """The weight of the auxiliary loss that predicts an edge's relation."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.score == "complex" and self.dim % 2:
            raise ValueError(f"score complex needs an even dim: try {self.dim - 1} or {self.dim + 1}")
        if self.gradient == "unrolled" and isinstance(self.negatives, int):
            raise ValueError("gradient unrolled scores all entities: set model.negatives=all")
        return self


class KGTrain(TrainSettings):
    batch_size: int = Field(1024, ge=2)
    """The global batch in queries; a triple is two."""
    learning_rate: PositiveFloat = 0.1
    """Adagrad's constant rate for the relations."""
    decay_fraction: Fraction = 0
    """The last part of the run, in which `model.step_size` falls linearly towards 0."""
    eval_queries: PositiveInt = 10_000
    """Periodic validation ranks a fixed sample of at most this many queries, against all entities."""


class KGParallel(Section):
    partition: Literal["balanced", "metis"] = "balanced"
    """How entities are given to ranks. It decides balance and traffic, never the step."""


class CacheSettings(Section):
    device: Literal["auto", "cpu"] = "auto"
    """`cpu` keeps the two caches in host memory, for graphs that exceed the GPUs'."""


class KGConfig(RunSettings):
    task: Literal["kg"]
    data: GraphData
    features: FeatureSettings = FeatureSettings()
    model: KGModel = KGModel()
    inference: InferenceSettings = InferenceSettings()
    train: KGTrain
    parallel: KGParallel = KGParallel()
    cache: CacheSettings = CacheSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.train.steps is None and self.train.epochs is None:
            raise ValueError("the run has no length: set train.steps or train.epochs")
        return self
