"""The DeepSpeed engine, and its state by parameter. No other file touches DeepSpeed's training side."""

import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stdout
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from introfactor.config import Config
from introfactor.errors import UserError
from introfactor.models.split import Placement, placement_of
from introfactor.parallel.world import World
from introfactor.runs.checkpoints import Checkpoint, Piece
from introfactor.tasks.task import Task
from introfactor.training.engine_options import engine_options
from introfactor.training.replay import Replayed


def _import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    logging.disable(logging.WARNING)  # Its banners come during the import, and go to stdout.
    try:
        import deepspeed
    finally:
        logging.disable(logging.NOTSET)
    deepspeed.utils.logger.setLevel(logging.ERROR)
    # On a CPU it would compile a shared-memory all-reduce that training never calls, and fail without a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False, verbose=False)
    return deepspeed


class Engine:
    """A task's model and optimiser under DeepSpeed. Call `start` or `load` before the first step."""

    def __init__(self, task: Task, config: Config, world: World) -> None:
        self._deepspeed = deepspeed = _import_deepspeed(world.device)
        self._task, self._world, needs = task, world, task.needs
        options = engine_options(needs, config.train.batch_size, world.device.type == "cuda", config.deepspeed)
        try:
            deepspeed.DeepSpeedConfig(options, needs.layout)
        except (ValueError, AssertionError, TypeError) as error:
            raise UserError(f"DeepSpeed refuses the deepspeed section: {error}") from None

        # Under ZeRO-3 each parameter is partitioned as soon as it is made, so no rank ever holds the model.
        partitioned = nullcontext()
        if needs.zero_stage == 3 and needs.layout:
            group = needs.layout.data.process_group
            partitioned = deepspeed.zero.Init(data_parallel_group=group, config_dict_or_path=options, mpu=needs.layout)
        with partitioned, world.device:
            self.model = task.build_model()
        self._parameters = dict(self.model.named_parameters())
        for parameter in self._parameters.values():
            parameter.data.zero_()  # Padding must be finite.
        optimizer = task.build_optimizer(self.model)
        self._state_names = ("sum",) if isinstance(optimizer, torch.optim.Adagrad) else ("exp_avg", "exp_avg_sq")
        with redirect_stdout(io.StringIO()):  # One of its optimisers always prints memory reports.
            self._engine = deepspeed.initialize(
                model=self.model, optimizer=optimizer, config=options, mpu=needs.layout
            )[0]
        self._optimizer = self._engine.optimizer.optimizer if needs.zero_stage else optimizer
        self._take_step = Replayed(self._step) if needs.replay else self._step

    def step(self, micro_batches: list[tuple[Any, ...]], learning_rate: float) -> Tensor:
        """Train on one global batch. Returns, on the device, this rank's loss and the unclipped gradient's norm."""
        return self._take_step(micro_batches, learning_rate)

    def _step(self, micro_batches: list[tuple[Any, ...]], learning_rate: float) -> Tensor:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        engine, losses, norm = self._engine, [], None
        for inputs in micro_batches:
            loss = engine(*inputs)
            # It divides by the number of micro-batches, and for some optimisers even with scale_wrt_gas=False.
            engine.backward(loss * len(micro_batches))
            losses.append(loss.detach())
            if self._task.needs.layout is None and engine.is_gradient_accumulation_boundary():
                norm = torch.cat([parameter.grad.flatten() for parameter in self.model.parameters()]).norm()  # type: ignore[union-attr]
            engine.step()
        # ZeRO reports a gradient that is not finite as a norm of −1 or infinity, and skips the step.
        norm = torch.as_tensor(engine.get_global_grad_norm() if norm is None else norm).to(loss).reshape(())
        return torch.stack([torch.stack(losses).sum() if len(losses) > 1 else losses[0], norm])

    def read_parameter(self, name: str, state: str | None = None) -> Tensor:
        """This tensor-parallel rank's part of a parameter or of its optimiser state, in float32. All ranks must ask."""
        parameter, utils = self._parameters[name], self._deepspeed.utils
        if not self._task.needs.zero_stage:
            return self._optimizer.state[parameter][state] if state else parameter.detach()
        return (
            utils.safe_get_full_optimizer_state(parameter, state)
            if state
            else utils.safe_get_full_fp32_param(parameter)
        )

    def pieces(self) -> Iterator[Piece]:
        """What this rank saves. ZeRO gathers one tensor at a time, and the ranks that have it take turns to write."""
        layout = self._task.needs.layout
        data, model_rank = (layout.data, layout.model.rank) if layout else (self._world, 0)
        for turn, (name, parameter) in enumerate(self._parameters.items()):
            placement = placement_of(parameter)
            for state in (None, *self._state_names):
                value = self.read_parameter(name, state)
                if turn % data.size == data.rank and (placement.index is not None or model_rank == 0):
                    yield Piece(f"{name}/{state}" if state else name, value, placement)

    def start(self) -> None:
        self._set_parameters(self._task.start_parameter)
        self._make_optimizer_state(0)

    def load(self, checkpoint: Checkpoint) -> None:
        self._set_parameters(lambda out, name, placement: checkpoint.read_into(out, name, placement.index))
        self._make_optimizer_state(checkpoint.step)
        for name, parameter in self._parameters.items():
            for state in self._state_names:
                value = checkpoint.read_into(self._zeros(parameter), f"{name}/{state}", placement_of(parameter).index)
                self._set_master(parameter, value, state)

    def _set_parameters(self, fill: Callable[[Tensor, str, Placement], object]) -> None:
        for name, parameter in self._parameters.items():
            fill(value := self._zeros(parameter), name, placement_of(parameter))
            # The copy that computes, then the float32 master. Setting the master alone would miss the next step.
            with self._deepspeed.zero.GatheredParameters(parameter, modifier_rank=0):
                parameter.data.copy_(value)
            self._set_master(parameter, value, None)

    def _set_master(self, parameter: Any, value: Tensor, state: str | None) -> None:
        needs = self._task.needs
        if needs.zero_stage == 3 and needs.layout:
            # DeepSpeed's setter of whole tensors fails on one whose size the ranks do not divide.
            size = parameter.ds_tensor.numel()
            own = value.flatten()[needs.layout.data.rank * size :][:size]
            self._engine.optimizer.set_local_hp_param(F.pad(own, (0, size - len(own))), parameter, state)
        elif needs.zero_stage:
            parameter.set_full_hp_param(value, state)
        elif state:
            self._optimizer.state[parameter][state].copy_(value)

    def _make_optimizer_state(self, step: int) -> None:
        """Optimisers make their state at their first step, but DeepSpeed's setters need it to exist. So do its
        getters: ZeRO-1 and 2 look for the state after the first parameter group's step, and never again."""
        zero, stage = self._engine.optimizer, self._task.needs.zero_stage
        fused = self._optimizer.defaults.get("fused")
        held = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        for flat in zero.fp32_partitioned_groups_flat if stage == 3 else held:
            self._optimizer.state[flat] = {name: torch.zeros_like(flat) for name in self._state_names}
            self._optimizer.state[flat]["step"] = torch.tensor(float(step), device=flat.device if fused else "cpu")
        for group in self._optimizer.param_groups:
            group["step"] = step  # Where apex's Adam counts.
        if stage in (1, 2):
            zero._lazy_init_hp_params_optimizer_state()

    def _zeros(self, parameter: Tensor) -> Tensor:
        return torch.zeros(getattr(parameter, "ds_shape", parameter.shape), device=self._world.device)
