"""Process groups, as the `Group` that the models are handed."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from introfactor.models.group import Group
from introfactor.parallel.world import World


class Ranks(Group):
    """The ranks of a process group; None is the default group."""

    def __init__(self, process_group: dist.ProcessGroup | None = None) -> None:
        self.process_group = process_group
        self.rank, self.size = dist.get_rank(process_group), dist.get_world_size(process_group)

    def total(self, x: Tensor) -> Tensor:
        return _Total.apply(x, self.process_group) if self.size > 1 else x


def all_ranks(world: World) -> Group:
    return Ranks() if world.size > 1 else Group()


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup | None) -> Tensor:
        ctx.group = group
        # gloo's all-reduce on a strided view writes over the view's neighbours.
        x = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Total.apply(grad, ctx.group), None


class Layout:
    """The world as a grid: neighbouring ranks share one copy of the model, and a column shares the batch.

    It is also the `mpu` that DeepSpeed asks for these groups. Without one, DeepSpeed would average the gradients of
    different heads, and report no error.
    """

    def __init__(self, world: World, model_parallel_size: int) -> None:
        grid = torch.arange(world.size).view(-1, model_parallel_size)
        self.model = Ranks(dist.new_subgroups_by_enumeration(grid.tolist(), world.timeout)[0])
        self.data = Ranks(dist.new_subgroups_by_enumeration(grid.T.tolist(), world.timeout)[0])

    def get_model_parallel_group(self) -> dist.ProcessGroup | None:
        return self.model.process_group

    def get_model_parallel_rank(self) -> int:
        return self.model.rank

    def get_model_parallel_world_size(self) -> int:
        return self.model.size

    def get_data_parallel_group(self) -> dist.ProcessGroup | None:
        return self.data.process_group

    def get_data_parallel_rank(self) -> int:
        return self.data.rank

    def get_data_parallel_world_size(self) -> int:
        return self.data.size
