"""Training the language model."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from introfactor.config import LMConfig
from introfactor.config.lm import LMModel
from introfactor.models.attention import path_weights
from introfactor.models.decoder import Architecture, Decoder
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import Placement, Split
from introfactor.parallel import apex
from introfactor.parallel.groups import Layout
from introfactor.parallel.world import World
from introfactor.tasks.lm import plan, schedule
from introfactor.tasks.lm.batches import Batches
from introfactor.tasks.lm.evaluation import held_out_loss
from introfactor.tasks.lm.origin import Origin, training_corpus
from introfactor.tasks.lm.weights import Weights, open_weights
from introfactor.tasks.plan import peak_flops
from introfactor.tasks.task import EngineNeeds, Task, uses_bf16, uses_compiler


def architecture(model: LMModel, vocab_size: int) -> Architecture:
    return Architecture(vocab_size, **model.shape())


class _Weighted(Decoder):
    """Its training loss is divided by the global batch's tokens, so that each weighs the same on any layout."""

    def forward(self, tokens: Tensor, targets: Tensor | None = None, weight: float = 1) -> Tensor:
        return super().forward(tokens, targets) * weight


class LMTask(Task):
    metric, higher_is_better = "loss", False

    def __init__(self, config: LMConfig, world: World) -> None:
        self.config, self.world = config, world
        model, train, parallel = config.model, config.train, config.parallel
        self.corpus = corpus = world.once(lambda: training_corpus(config))
        self.fingerprint = corpus.fingerprint
        self.layout = Layout(world, parallel.model_parallel_size)
        self.batches = Batches(corpus, model.context, train.batch_size, train.micro_batch_size, self.layout.data)
        self.tokens_per_step = train.batch_size * model.context
        self.steps = plan.steps(config, corpus.sequences_per_epoch(model.context))
        bf16 = uses_bf16(train, world)
        self.needs = EngineNeeds(
            self.batches.count, parallel.zero_stage, bf16, train.clip, parallel.offload_optimizer, self.layout
        )
        self.summary = (
            f"Language model with {model.attention} attention and {plan.parameters(model, corpus.vocab_size):,} "
            f"parameters on {corpus.num_tokens('train'):,} tokens, TP {self.layout.model.size} × DP "
            f"{self.layout.data.size}, in {'bf16' if bf16 else 'fp32'}"
        )

    def build_model(self) -> nn.Module:
        config, split = self.config, Split()
        if self.layout.model.size > 1:
            from introfactor.parallel.megatron import MegatronSplit

            split = MegatronSplit(self.layout.model.process_group, config.parallel.sequence_parallel)
        apex.fuse_rms_norm(split, self.world.device)
        shape = architecture(config.model, self.corpus.vocab_size)
        model = _Weighted(shape, split, config.train.activation_checkpointing)
        if uses_compiler(config.train, self.world):
            model.fuse()
        return model

    def build_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        train = self.config.train
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in model.named_parameters():
            (others if "norm" in name or not name.endswith(".weight") else matrices).append(parameter)
        groups = [{"params": matrices, "weight_decay": train.weight_decay}, {"params": others, "weight_decay": 0.0}]
        device = torch.device("cpu") if self.needs.offload_optimizer else self.world.device
        return apex.adamw(groups, train.learning_rate, train.betas, device)

    def start_parameter(self, out: Tensor, name: str, placement: Placement) -> None:
        if self._starting_weights:
            self._starting_weights.read_into(out, name, placement)
        else:
            start_lm_parameter(out, name, placement, self.config.seed)

    @cached_property
    def _starting_weights(self) -> Weights | None:
        """Opened only by a run's first start, so that a resume does without them."""
        return open_weights(Origin(self.config.init_from), self.world) if self.config.init_from else None

    def learning_rate(self, step: int) -> float:
        return schedule.learning_rate(self.config.train, step, self.steps)

    def batch(self, step: int) -> list[tuple[Any, ...]]:
        weight = self.layout.data.size / self.tokens_per_step
        return [(*micro_batch, weight) for micro_batch in self.batches.training(step, self.config.seed)]

    def validate(self, model: nn.Module) -> dict[str, float]:
        assert isinstance(model, Decoder)
        limit = self.config.train.eval_tokens
        return held_out_loss(model, self.batches, "valid", self.world.device, limit)

    def keep_data(self, folder: Path) -> None:
        self.corpus.copy_to(folder)

    def report(self, step: int, seconds_per_step: float, read_parameter: Callable[[str], Tensor]) -> dict[str, Any]:
        model, device = self.config.model, self.world.device
        flops = plan.flops_per_token(model, self.corpus.vocab_size) * self.tokens_per_step
        fields: dict[str, Any] = {
            "tokens": step * self.tokens_per_step,
            "flops": step * flops,
            "tokens_per_second": self.tokens_per_step / seconds_per_step,
            "flops_per_second": flops / seconds_per_step,
        }
        if device.type == "cuda" and (peak := peak_flops(torch.cuda.get_device_name(device))):
            fields["mfu"] = flops / seconds_per_step / (peak * self.world.size)
        if model.attention == "introspective":
            layers = [f"blocks.{layer}.attention" for layer in range(model.layers)]
            fields["lambda"] = torch.stack([path_weights(read_parameter(f"{name}.w")) for name in layers]).tolist()
            fields["alpha"] = torch.cat([read_parameter(f"{name}.alpha") for name in layers]).tolist()
        return fields
