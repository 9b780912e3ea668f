"""The ranks that share one computation, as the mathematics sees them."""

import torch
from torch import Tensor


class Group:
    """A group of one. `parallel/` supplies the real ones."""

    rank = 0
    size = 1

    def total(self, x: Tensor) -> Tensor:
        """The sum over the ranks of `x`, and likewise of its gradient."""
        return x

    def stack(self, x: Tensor) -> Tensor:
        """Every rank's small `x`, as [size, ...]."""
        zero = torch.zeros_like(x)
        return self.total(torch.stack([x if rank == self.rank else zero for rank in range(self.size)]))


def wide(x: Tensor) -> Tensor:
    """`x` in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
