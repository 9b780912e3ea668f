"""The ReFactor layer: one round of message passing is one optimiser step of a factorisation model on the node states.

For a batch of edges (v, p, w), with q = X[v] ∘ R[p]:

    L = Σ_edges −log softmax(q Xᵀ)[w] + λ (‖X[v]‖₃³ + ‖X[w]‖₃³) + β · (the same cross-entropy, over the relations)
    m = −∂L/∂X
    SGD:  X ← X + α m          AdaGrad:  G ← G + m²,  X ← X + α m / (√G + 1e-10)
"""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from torch.optim.adagrad import adagrad

from .scores import Score
from .softmax import Candidates, Tiling, contrast

ADAGRAD_EPS = 1e-10


class Messages(NamedTuple):
    to_heads: Tensor
    """[edges, K]"""
    to_tails: Tensor
    """[edges, K]"""
    cross_entropy: Tensor
    """Summed over the edges."""
    relation_gradient: Tensor
    """∂/∂R of L and of N3 on R[p], [relations, K]."""


@dataclass(frozen=True)
class ReFactor:
    score: Score
    step_size: float
    """α"""
    n3: float
    """λ"""
    relation_prediction: float = 0
    """β"""
    tiling: Tiling = Tiling()  # noqa: RUF009

    def messages(
        self, heads: Tensor, tails: Tensor, edge_type: Tensor, relations: Tensor, candidates: Candidates, out: Tensor
    ) -> Messages:
        """The messages of edges whose ends have the states `heads` and `tails` [edges, K].

        Those to this rank's candidates are added to `out` [n, K].
        """
        score, penalty = self.score, 3 * self.n3
        r = relations.index_select(0, edge_type)
        q = score.product(heads, r)
        losses, grad_q, miss = contrast(q, tails, candidates, self.tiling, out, factor=-1)
        to_heads = score.adjoint(grad_q, r).neg_().sub_(score.n3_gradient(heads), alpha=penalty)
        to_tails = (miss * q).sub_(score.n3_gradient(tails), alpha=penalty)
        grad_r = score.adjoint(grad_q, heads)
        uses = relations.new_zeros(len(relations)).index_add_(0, edge_type, relations.new_ones(len(edge_type)))
        grad_relations = score.n3_gradient(relations) * (penalty * uses[:, None])

        if beta := self.relation_prediction:
            # The same score, read as ⟨pair, R[p]⟩: the pair is the query, and the relations are the candidates.
            pair, every_relation = score.adjoint(tails, heads), Candidates(relations, edge_type)
            _, grad_pair, miss = contrast(pair, r, every_relation, self.tiling, grad_relations, factor=beta)
            to_heads.sub_(score.adjoint(tails, grad_pair), alpha=beta)
            to_tails.sub_(score.product(heads, grad_pair), alpha=beta)
            grad_r.addcmul_(miss, pair, value=-beta)
        return Messages(to_heads, to_tails, losses.sum(), grad_relations.index_add_(0, edge_type, grad_r))

    def updated(self, states: Tensor, squares: Tensor | None, message: Tensor) -> Tensor:
        """The new X, which autograd can follow. `squares` is G, updated in place and without gradient; None for SGD."""
        if squares is not None:
            message = message / (squares.addcmul_(message.detach(), message.detach()).sqrt() + ADAGRAD_EPS)
        return states + self.step_size * message

    def update(self, states: Tensor, squares: Tensor | None, message: Tensor) -> None:
        """`updated` in place, in one pass and with no temporary of the caches' size."""
        if squares is None:
            states.add_(message, alpha=self.step_size)
        elif states.numel():
            settings = {"lr": self.step_size, "eps": ADAGRAD_EPS, "weight_decay": 0, "lr_decay": 0}
            adagrad([states], [message], [squares], [states.new_zeros(())], fused=True, maximize=True, **settings)  # type: ignore[arg-type]
