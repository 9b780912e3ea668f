"""Tensor parallelism on Megatron's layers. No other file imports Megatron."""

import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from introfactor.models.split import Placement, Split
from introfactor.parallel.groups import Ranks

with warnings.catch_warnings():
    # It announces every optional accelerator library that it lacks.
    warnings.simplefilter("ignore")
    from megatron.core import ModelParallelConfig, parallel_state
    from megatron.core import tensor_parallel as tp

# That variable helps Megatron's overlap but serialises ZeRO's, so the choice is left to the user.
warnings.filterwarnings("ignore", ".*CUDA_DEVICE_MAX_CONNECTIONS")


class _ContiguousGradient(torch.autograd.Function):
    """Megatron's all-reduce is silently lost on a tensor that is not contiguous."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.contiguous()


class _Column(tp.ColumnParallelLinear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


class _Row(tp.RowParallelLinear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


class _Embedding(tp.VocabParallelEmbedding):
    def forward(self, ids: Tensor) -> Tensor:
        # Before it scatters the tokens, Megatron swaps [batch, T] to [T, batch].
        return super().forward(ids[None]).squeeze(1 if self.reduce_scatter_embeddings else 0)


class MegatronSplit(Ranks, Split):
    def __init__(self, process_group: dist.ProcessGroup | None, sequence_parallel: bool = False) -> None:
        super().__init__(process_group)
        self.sequence_parallel = sequence_parallel
        if sequence_parallel:
            if parallel_state._GLOBAL_MEMORY_BUFFER is None:
                parallel_state._set_global_memory_buffer()
            if not torch.cuda.is_available():
                # Its sequence-parallel buffers are made on "the current CUDA device", and there is no option.
                torch.cuda.current_device = lambda: torch.device("cpu")  # type: ignore[assignment,return-value]

    def enter(self, x: Tensor) -> Tensor:
        if self.sequence_parallel:
            return tp.gather_from_sequence_parallel_region(x, group=self.process_group)
        return self.shared(x)

    def leave(self, x: Tensor) -> Tensor:
        if self.sequence_parallel:
            return tp.reduce_scatter_to_sequence_parallel_region(x, group=self.process_group)
        # A copy, since it reduces in place.
        x = x.clone(memory_format=torch.contiguous_format)
        return tp.reduce_from_tensor_model_parallel_region(x, group=self.process_group)

    def shared(self, parameter: Tensor) -> Tensor:
        return _ContiguousGradient.apply(tp.copy_to_tensor_model_parallel_region(parameter, group=self.process_group))

    def rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        # With only some of the tokens, a rank sees only part of the weight's gradient.
        return super().rms_norm(x, self.shared(weight) if self.sequence_parallel else weight)

    def _place(self, parameter: nn.Parameter, placement: Placement) -> nn.Parameter:
        # DeepSpeed counts a parameter without this mark on one rank only, and would clip by a wrong norm.
        parameter.tensor_model_parallel = placement.index is not None  # type: ignore[attr-defined]
        return super()._place(parameter, placement)

    def _column(self, features: int, outputs: int, entered: bool) -> nn.Module:
        common = self._options(self.sequence_parallel and not entered)
        return _Column(features, outputs, bias=False, disable_grad_reduce=entered, **common)

    def _row(self, features: int, outputs: int) -> nn.Module:
        common = self._options(self.sequence_parallel)
        return _Row(features, outputs, bias=False, input_is_parallel=True, skip_bias_add=False, **common)

    def _embedding(self, rows: int, dim: int) -> nn.Module:
        common = self._options(self.sequence_parallel)
        return _Embedding(rows, dim, reduce_scatter_embeddings=self.sequence_parallel, **common)

    def _options(self, sequence_parallel: bool) -> dict[str, Any]:
        config = ModelParallelConfig(
            tensor_model_parallel_size=self.size,
            sequence_parallel=sequence_parallel,
            params_dtype=torch.get_default_dtype(),
            # Together these allocate on torch's default device, and leave the values to us.
            use_cpu_initialization=True,
            perform_initialization=False,
        )
        return {"config": config, "init_method": None, "tp_group": self.process_group}


def initialized_group(size: int) -> dist.ProcessGroup:
    """Megatron's own tensor-parallel group, set up here unless the calling script has done so."""
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.destroy_global_memory_buffer()  # It refuses to start if a sequence-parallel split made one.
        parallel_state.initialize_model_parallel(tensor_model_parallel_size=size)
    group: dist.ProcessGroup = parallel_state.get_tensor_model_parallel_group()
    if group.size() != size:
        raise ValueError(f"model_parallel_size is {size}, but Megatron was initialised with {group.size()}")
    return group
