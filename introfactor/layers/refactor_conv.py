"""The ReFactor layer under its published signature."""

import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from introfactor.models.initial import STATE_STD
from introfactor.models.refactor import Messages, ReFactor
from introfactor.models.scores import SCORES
from introfactor.models.softmax import Candidates


class ReFactorConv(MessagePassing):
    """One round of message passing that is one optimiser step of a factorisation model on the node states.

    The only parameter is `rel_emb.weight` [n_rel, n_hid]; add reciprocal edges and relations yourself. The buffers
    `node_states` and, for AdaGrad, `squared_messages` are the caches X and G, each [n_ent, n_hid].

    In training a call runs one round, from `x` (`train_mp_init="input"`) or from the cached states
    (`"state_caching"`), and pushes the result. In evaluation it returns `x` (`infer_with="input"`), the cached states
    (`"state_caching"`), or K rounds from `x` (`"K-message-passing"`), and never changes the caches.
    """

    node_states: Tensor
    squared_messages: Tensor | None
    init_node_states: Tensor | None

    def __init__(
        self,
        n_ent: int,
        n_rel: int,
        n_hid: int,
        fm_alpha: float = 0.1,
        fm_lmbda: float = 5e-3,
        fm_optim: str = "SGD",
        fm_score_func: str = "DistMult",
        train_mp_init: str = "input",
        infer_with: str = "1-message-passing",
    ) -> None:
        super().__init__(aggr="sum")
        _check_choice("fm_optim", fm_optim, ("SGD", "AdaGrad"))
        _check_choice("fm_score_func", fm_score_func, ("DistMult", "ComplEx"))
        if fm_score_func == "ComplEx" and n_hid % 2:
            raise ValueError(f"ComplEx needs an even n_hid, not {n_hid}")
        self.n_ent, self.n_rel, self.n_hid = n_ent, n_rel, n_hid
        self.train_mp_init, self.infer_with = train_mp_init, infer_with
        self._check_modes()
        self.layer = ReFactor(SCORES[fm_score_func.lower()], fm_alpha, fm_lmbda)
        self.rel_emb = nn.Embedding(n_rel, n_hid)
        self.register_buffer("node_states", torch.empty(n_ent, n_hid))
        self.register_buffer("squared_messages", torch.empty(n_ent, n_hid) if fm_optim == "AdaGrad" else None)
        self.register_buffer("init_node_states", None, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.rel_emb.weight, std=STATE_STD)
        self.clear()

    def embed_rel(self, edge_type: Tensor) -> Tensor:
        return self.rel_emb(edge_type)

    def set_init_node_states(self, states: Tensor) -> None:
        """Make `states` [n_ent, n_hid] what the cache resets to, and reset it."""
        if states.shape != self.node_states.shape:
            raise ValueError(f"states must be {list(self.node_states.shape)}, not {list(states.shape)}")
        self.init_node_states = states.detach().to(self.node_states, copy=True)
        self.clear()

    def clear(self) -> None:
        """Reset X to the initial states, or without them to N(0, 1)·1e-3, and G to 0."""
        if self.init_node_states is None:
            self.node_states.normal_(std=STATE_STD)
        else:
            self.node_states.copy_(self.init_node_states)
        if self.squared_messages is not None:
            self.squared_messages.zero_()

    def pull(self, g_node_idx: Tensor | None = None) -> Tensor:
        """A copy of these rows of X, or of all."""
        return self.node_states.clone() if g_node_idx is None else self.node_states[g_node_idx]

    def push(self, x: Tensor, g_node_idx: Tensor | None = None) -> None:
        """Store x as these rows of X, or as all."""
        self.node_states[slice(None) if g_node_idx is None else g_node_idx] = x.detach().to(self.node_states)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_type: Tensor | None = None,
        g_node_idx: Tensor | None = None,
        clr_ent_state: bool = False,
    ) -> Tensor:
        """The new states of the nodes x [n, n_hid], which are also the candidates.

        `edge_index` is [2, edges] with the heads first, or a `torch_sparse.SparseTensor` of heads × tails whose values
        are the edge types. `g_node_idx` [n] gives the rows' ids in the caches; without it they are 0 … n − 1.
        `clr_ent_state` resets the caches before a training round.
        """
        rounds = self._check_modes()
        if not isinstance(edge_index, Tensor):
            heads, tails, values = edge_index.coo()
            edge_index, edge_type = torch.stack([heads, tails]), edge_type if values is None else values.long()
        if edge_type is None or edge_index.shape != (2, len(edge_type)):
            raise ValueError("edge_index must be [2, edges], with one edge_type for each edge")
        if x.dim() != 2 or x.shape[1] != self.n_hid:
            raise ValueError(f"x must be [nodes, {self.n_hid}], not {list(x.shape)}")

        if not self.training:
            if self.infer_with == "state_caching":
                return self.pull(self._rows(x, g_node_idx))
            squares = None if self.squared_messages is None else torch.zeros_like(x)
            for _ in range(rounds):
                x = self._round(x, squares, edge_index, edge_type)
            return x

        if clr_ent_state:
            self.clear()
        rows = self._rows(x, g_node_idx)
        squares = None if self.squared_messages is None else self.squared_messages[rows]
        x = self._round(self.pull(rows) if self.train_mp_init == "state_caching" else x, squares, edge_index, edge_type)
        self.push(x, rows)
        if self.squared_messages is not None and squares is not None:
            self.squared_messages[rows] = squares
        return x

    def _round(self, x: Tensor, squares: Tensor | None, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        heads, tails = edge_index
        # The layer chooses its own precision; under autocast the softmax statistics would fall to 16 bits.
        with torch.autocast(x.device.type, enabled=False):
            x, to_candidates = x.to(self.rel_emb.weight.dtype), x.new_zeros(x.shape, dtype=self.rel_emb.weight.dtype)
            ends = x.index_select(0, heads), x.index_select(0, tails)
            sent = self.layer.messages(*ends, edge_type, self.rel_emb.weight, Candidates(x, tails), to_candidates)
        # Each edge carries a message in both directions.
        both_ways = torch.cat([edge_index, edge_index.flip(0)], dim=1).long()
        message = to_candidates + self.propagate(both_ways, size=(len(x), len(x)), sent=sent)
        return self.layer.updated(x, squares, message)

    def message(self, sent: Messages) -> Tensor:
        return torch.cat([sent.to_tails, sent.to_heads])

    def _rows(self, x: Tensor, g_node_idx: Tensor | None) -> Tensor:
        if g_node_idx is None and len(x) > self.n_ent:
            raise ValueError(f"x has {len(x)} rows, but the caches have n_ent = {self.n_ent}")
        if g_node_idx is not None and g_node_idx.shape != (len(x),):
            raise ValueError(f"g_node_idx must hold one id for each of the {len(x)} rows of x")
        return torch.arange(len(x), device=x.device) if g_node_idx is None else g_node_idx

    def _check_modes(self) -> int:
        """The rounds of an evaluation. Scripts change the modes between calls, so each call checks them."""
        _check_choice("train_mp_init", self.train_mp_init, ("input", "state_caching"))
        if rounds := re.fullmatch(r"(\d+)-message-passing", self.infer_with):
            return int(rounds[1])
        if self.infer_with not in ("input", "state_caching"):
            raise ValueError(
                f"infer_with is input, state_caching or such as 3-message-passing, not {self.infer_with!r}"
            )
        return 0


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {' or '.join(choices)}, not {value!r}")
