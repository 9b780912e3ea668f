"""The sharded node states X and AdaGrad sums G, and one round of message passing on them."""

import torch
from torch import Tensor

from introfactor import seeded
from introfactor.config.kg import KGModel
from introfactor.models.initial import STATE_STD, fill
from introfactor.models.refactor import Messages, ReFactor
from introfactor.models.scores import SCORES
from introfactor.models.softmax import Candidates, Tiling
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.routes import Owners
from introfactor.parallel.table import ShardedTable
from introfactor.parallel.world import World
from introfactor.tasks.kg.batches import SampledBatch, WholeBatch


class Caches:
    """A step returns a cross-entropy and a gradient of R, whose means over the ranks are the batch's sums."""

    def __init__(
        self,
        model: KGModel,
        owners: Owners,
        world: World,
        tiling: Tiling,
        on_host: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.layer = ReFactor(SCORES[model.score], model.step_size, model.n3 or 0, model.relation_prediction, tiling)
        self.group = all_ranks(world)
        self.states = ShardedTable(owners, world, model.dim, on_host, dtype)
        self.squares = ShardedTable(owners, world, model.dim, on_host, dtype) if model.optimizer == "adagrad" else None
        self._inbox: Tensor | None = None

    def reset(self, key: int) -> None:
        fill(self.states.shard, seeded.normal, key, STATE_STD, self.states.placement)
        if self.squares:
            self.squares.shard.zero_()

    def empty_inbox(self) -> Tensor:
        """Zeros for the messages to this rank's shard. Kept between steps, since new pages cost more than zeroing."""
        if self._inbox is None:
            self._inbox = torch.empty_like(self.states.shard)
        return self._inbox.zero_()

    def send(self, batch: WholeBatch, relations: Tensor, inbox: Tensor) -> Messages:
        """Add a batch's messages to `inbox`, with all entities as candidates."""
        heads, tails = self.states.pull(batch.ends).chunk(2)
        candidates = Candidates(self.states.shard, batch.own_tails, 0, self.group, batch.most_rows)
        sent = self.layer.messages(heads, tails, batch.edge_type, relations, candidates, inbox)
        own = torch.cat([sent.to_heads, sent.to_tails]).index_select(0, batch.own_ends)
        inbox.index_add_(0, batch.own_rows.to(inbox.device), own.to(inbox.device))
        return sent

    def receive(self, inbox: Tensor) -> None:
        self.layer.update(self.states.shard, self.squares.shard if self.squares else None, inbox)

    def whole_step(self, batch: WholeBatch, relations: Tensor) -> tuple[Tensor, Tensor]:
        inbox = self.empty_inbox()
        sent = self.send(batch, relations, inbox)
        self.receive(inbox)
        return sent.cross_entropy, sent.relation_gradient

    def unrolled_step(self, batch: WholeBatch, relations: Tensor) -> tuple[Tensor, Tensor]:
        """The loss on the layer's output X′, differentiated through the layer.

        A second round of messages gives that loss's gradient in X′ and its direct one in R. Autograd carries the
        former back through the first round, where each rank finds the part that its own rows contribute.
        """
        states, relations = self.states.shard, relations.detach().requires_grad_()
        with torch.enable_grad():
            inbox = torch.zeros_like(states)
            self.send(batch, relations, inbox)
            output = self.layer.updated(states, self.squares.shard if self.squares else None, inbox)
        self.states.shard = output.detach()
        after = self.send(batch, relations.detach(), minus_gradient := self.empty_inbox())
        (through_layer,) = torch.autograd.grad(output, relations, minus_gradient)
        self.states.shard = states.copy_(output.detach())
        return after.cross_entropy, after.relation_gradient - self.group.size * through_layer

    def sampled_step(self, batch: SampledBatch, relations: Tensor) -> tuple[Tensor, Tensor]:
        count, uncut = len(batch.edge_type), len(batch.rows) - len(batch.edge_type)
        ends, negatives = self.states.take(batch.rows), self.states.pull(batch.negatives)
        borrowed = batch.cut.lend(self.states.take(batch.cut.rows))
        tails = torch.cat([ends[count:], borrowed]) if len(borrowed) else ends[count:]

        nearest = torch.searchsorted(batch.negative_ids, batch.tail_ids).clamp_(max=len(negatives) - 1)
        own = nearest.where(batch.negative_ids[nearest] == batch.tail_ids, -1)
        candidates, to_negatives = Candidates(negatives, own, batch.offset), torch.zeros_like(negatives)
        sent = self.layer.messages(ends[:count], tails, batch.edge_type, relations, candidates, to_negatives)

        to_lent, to_negatives = batch.cut.give_back(sent.to_tails[uncut:]), batch.negatives.scatter(to_negatives)
        self._receive_rows(
            torch.cat([batch.rows, batch.cut.rows, batch.negatives.rows]),
            torch.cat([sent.to_heads, sent.to_tails[:uncut], to_lent, to_negatives]),
        )
        return sent.cross_entropy * self.group.size, sent.relation_gradient * self.group.size

    def _receive_rows(self, rows: Tensor, messages: Tensor) -> None:
        """Sum all messages to a row, and update it once."""
        rows, messages = rows.to(self.states.shard.device), messages.to(self.states.shard.device)
        if rows.is_cuda:
            # `unique` would wait for the GPU to learn its size. Here every copy of a row computes the same update.
            slots = torch.searchsorted(rows.sort().values, rows)
            sums = torch.zeros_like(messages).index_add_(0, slots, messages).index_select(0, slots)
        else:
            rows, slots = rows.unique(return_inverse=True)
            sums = messages.new_zeros(len(rows), messages.shape[1]).index_add_(0, slots, messages)
        tables = [table.shard for table in (self.states, self.squares) if table]
        parts = [table.index_select(0, rows) for table in tables]
        self.layer.update(parts[0], parts[1] if self.squares else None, sums)
        for table, part in zip(tables, parts, strict=True):
            table.index_copy_(0, rows, part)
