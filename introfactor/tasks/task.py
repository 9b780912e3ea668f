"""What the training loop needs from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from introfactor.config import Config, KGConfig
from introfactor.config.common import TrainSettings
from introfactor.models.split import Placement
from introfactor.parallel.groups import Layout
from introfactor.parallel.world import World


@dataclass(frozen=True)
class EngineNeeds:
    micro_batches: int = 1
    zero_stage: int = 0
    bf16: bool = False
    clip: float = 0
    offload_optimizer: bool = False
    layout: Layout | None = None
    replay: bool = False
    """Record the step once as a CUDA graph. Its shapes and its learning rate must never change."""


class Task(ABC):
    """Building one prepares the data. Every rank builds it, and calls each method at the same point."""

    steps: int
    fingerprint: str
    """Of the data's content. A run does not resume on other data."""
    summary: str
    """A line for the user."""
    metric: str
    """The key of `validate`'s result that picks the best checkpoint."""
    higher_is_better: bool
    needs: EngineNeeds
    eval_every: int | None = None
    """Steps between validations where `train.eval_every` is unset, if the usual rule does not suit the task."""

    @abstractmethod
    def build_model(self) -> nn.Module:
        """The module for the engine, with empty parameters that each have a `placement`.

        Called on a micro-batch it returns a loss. Summed over the micro-batches and averaged over the ranks, its value
        is the global batch's mean cross-entropy, and its gradient is the step's.
        """

    @abstractmethod
    def build_optimizer(self, model: nn.Module) -> torch.optim.Optimizer: ...

    @abstractmethod
    def start_parameter(self, out: Tensor, name: str, placement: Placement) -> None:
        """Fill `out`, which holds zeros, with this rank's part of a new run's parameter."""

    @abstractmethod
    def learning_rate(self, step: int) -> float: ...

    @abstractmethod
    def batch(self, step: int) -> list[tuple[Any, ...]]:
        """The model's arguments for each micro-batch, on the host. It is called ahead of time, from other threads."""

    @abstractmethod
    def validate(self, model: nn.Module) -> dict[str, float]:
        """Empty if the data has no validation split."""

    @abstractmethod
    def keep_data(self, folder: Path) -> None:
        """Write what a run needs of the data to be used alone. The first rank calls it."""

    def before_step(self, step: int) -> None:  # noqa: B027
        """Work on the task's own state that is not part of every step."""

    def state(self) -> dict[str, tuple[Tensor, Placement]]:
        """This rank's part of any tensors outside the engine that a checkpoint must hold."""
        return {}

    def report(self, step: int, seconds_per_step: float, read_parameter: Callable[[str], Tensor]) -> dict[str, Any]:
        """Further fields for a line of metrics. `read_parameter(name)` gives a parameter in float32."""
        return {}


def build_task(config: Config, world: World) -> Task:
    if isinstance(config, KGConfig):
        from introfactor.tasks.kg.task import KGTask

        return KGTask(config, world)
    from introfactor.tasks.lm.task import LMTask

    return LMTask(config, world)


def uses_bf16(train: TrainSettings, world: World) -> bool:
    """Under `auto`, only if every rank's hardware has it."""
    if train.precision != "auto":
        return train.precision == "bf16"
    if world.device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return all(world.gather(native))


def uses_compiler(train: TrainSettings, world: World) -> bool:
    return world.device.type == "cuda" if train.compile is None else train.compile
