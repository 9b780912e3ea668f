"""The ranks of a job, and what they tell each other about its progress."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from introfactor.errors import UserError

T = TypeVar("T")

# torch 2.13 renames these two collectives, and torch 2.11 lacks the new names.
warnings.filterwarnings("ignore", r"`torch\.distributed\.(all_gather_into|reduce_scatter)_tensor` is deprecated")


@dataclass(frozen=True)
class World:
    """This rank's place in the job. `World()` is a lone process, and needs no process group.

    Tensors on `device` travel on the default group. `host_group` is a gloo group of all ranks, for small agreements
    that must not wait for the GPU's queue; None means the default group.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    host_group: dist.ProcessGroup | None = None
    timeout: timedelta | None = None
    """Of the default group's collectives. A new group would not inherit it."""

    @classmethod
    def alone(cls) -> "World":
        """A lone process on its GPU, if it has one."""
        return cls(device=torch.device("cuda", torch.cuda.current_device())) if torch.cuda.is_available() else cls()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.host_group)
        return values

    def each(self, work: Callable[[], T]) -> list[T]:
        """Do `work` on every rank and return all results. If it fails with a UserError on one, it does on all."""
        outcome: T | UserError
        try:
            outcome = work()
        except UserError as error:
            outcome = error
        results = []
        for result in self.gather(outcome):
            if isinstance(result, UserError):
                raise result
            results.append(result)
        return results

    def once(self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank while the others wait. All get its result, or its UserError."""
        results: list[Any] = self.each(work if self.is_first else lambda: None)
        first: T = results[0]
        return first

    def vote(self, flag: bool) -> Callable[[], bool]:
        """Start asking whether any rank raised the flag. The result waits for the answer, so call it late."""
        if self.size == 1:
            return lambda: flag
        count = torch.tensor([int(flag)])
        request = dist.all_reduce(count, group=self.host_group, async_op=True)

        def result() -> bool:
            request.wait()
            return bool(count)

        return result

    def any(self, flag: bool) -> bool:
        """Whether any rank raised the flag."""
        return self.vote(flag)()
