"""A table whose rows are spread over the ranks."""

import torch
from torch import Tensor

from introfactor.models.split import Placement
from introfactor.parallel.routes import Gather, Owners
from introfactor.parallel.world import World


class ShardedTable:
    """Holds only this rank's rows, as `shard`, on the world's device or in host memory."""

    def __init__(
        self, owners: Owners, world: World, dim: int, on_host: bool = False, dtype: torch.dtype = torch.float32
    ) -> None:
        self.device = world.device
        self.placement = Placement((sum(owners.sizes), dim), 0, owners.members(world.rank) if world.size > 1 else None)
        self.shard = torch.zeros(owners.sizes[world.rank], dim, dtype=dtype, device="cpu" if on_host else world.device)

    def take(self, rows: Tensor) -> Tensor:
        """Rows of this rank's shard, on the world's device."""
        return self.shard.index_select(0, rows.to(self.shard.device)).to(self.device)

    def pull(self, route: Gather) -> Tensor:
        """Rows from any shard, on every rank."""
        return route.gather(self.take(route.rows))
