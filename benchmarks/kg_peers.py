"""What people would otherwise train a factorisation model with. Each function returns one training step."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.timing import DEVICE

N3 = 0.05


def _edges(entities: int, relations: int, batch: int) -> list[Tensor]:
    return [torch.randint(size, (batch,), device=DEVICE) for size in (entities, 2 * relations, entities)]


def _table(rows: int, dim: int) -> Tensor:
    return (torch.randn(rows, dim, device=DEVICE) * 1e-3).requires_grad_()


def complex_scores(heads: Tensor, rel: Tensor, states: Tensor) -> Tensor:
    (a, b), (c, d) = heads.chunk(2, 1), rel.chunk(2, 1)
    return torch.cat([a * c - b * d, a * d + b * c], 1) @ states.T


def complex_n3_loss(states: Tensor, relations: Tensor, edges: list[Tensor]) -> Tensor:
    heads, rel, tails = states[edges[0]], relations[edges[1]], states[edges[2]]
    cubes = sum(
        (real**2 + imaginary**2).pow(1.5).sum()
        for real, imaginary in (each.chunk(2, 1) for each in (heads, rel, tails))
    )
    return F.cross_entropy(complex_scores(heads, rel, states), edges[2], reduction="sum") + N3 * cubes


def dense_layer(entities: int, relations: int, dim: int, batch: int) -> Callable[[], None]:
    """The ReFactor layer with dense scores, and R trained by autograd through it, as its authors' demo trains."""
    states, weights = _table(entities, dim).detach(), _table(2 * relations, dim)
    squares, optimizer = torch.zeros_like(states), torch.optim.Adagrad([weights], 0.1)

    def step() -> None:
        edges, x = _edges(entities, relations, batch), states.clone().requires_grad_()
        message = -torch.autograd.grad(complex_n3_loss(x, weights, edges), x, create_graph=True)[0]
        squares.add_(message.detach() ** 2)
        output = states + 0.1 * message / (squares.sqrt() + 1e-10)
        optimizer.zero_grad()
        complex_n3_loss(output, weights, edges).backward(inputs=[weights])
        optimizer.step()
        states.copy_(output.detach())

    return step


class AutogradTrainer:
    """ComplEx-N3 with torch's Adagrad: the usual research code."""

    def __init__(self, entities: int, relations: int, dim: int, bf16: bool = False) -> None:
        self.states, self.relations, self.bf16 = _table(entities, dim), _table(2 * relations, dim), bf16
        self.optimizer = torch.optim.Adagrad([self.states, self.relations], 0.1)

    def step(self, edges: list[Tensor]) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.bf16):
            loss = complex_n3_loss(self.states, self.relations, edges)
        (loss / len(edges[0])).backward()
        self.optimizer.step()


def autograd_trainer(entities: int, relations: int, dim: int, batch: int, bf16: bool = False) -> Callable[[], None]:
    trainer = AutogradTrainer(entities, relations, dim, bf16)
    return lambda: trainer.step(_edges(entities, relations, batch))


def three_products(entities: int, dim: int, batch: int, dtype: torch.dtype) -> Callable[[], None]:
    """q Xᵀ, Z X and Zᵀ q by torch.mm, and nothing else."""
    q, states, z = (
        torch.randn(*shape, device=DEVICE, dtype=dtype) for shape in ((batch, dim), (entities, dim), (batch, entities))
    )
    outputs = [torch.empty_like(each) for each in (z, q, states)]

    def step() -> None:
        for (a, b), out in zip(((q, states.T), (z, states), (z.T, q)), outputs, strict=True):
            torch.mm(a, b, out=out)

    return step


def pykeen_model(entities: int, relations: int, dim: int) -> tuple[Any, Any]:
    """PyKEEN's ComplEx with N3 and cross-entropy, and random triples for it. Its dimension counts complex numbers."""
    from pykeen.models import ComplEx
    from pykeen.triples import CoreTriplesFactory

    triples = torch.stack([torch.randint(size, (50_000,)) for size in (entities, relations, entities)], 1)
    factory = CoreTriplesFactory(triples, entities, relations, create_inverse_triples=True)
    n3 = {"regularizer": "PowerSum", "regularizer_kwargs": {"p": 3.0, "weight": N3}}
    model = ComplEx(triples_factory=factory, embedding_dim=dim // 2, loss="crossentropy", random_seed=0, **n3)
    return model.to(DEVICE), factory


def pykeen_trainer(
    entities: int, relations: int, dim: int, batch: int, negatives: int | None = None
) -> Callable[[], None]:
    """The body of PyKEEN's training loops, without their data loaders."""
    model, _ = pykeen_model(entities, relations, dim)
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)

    def step() -> None:
        heads, edge_type, tails = _edges(entities, relations, batch)
        queries = torch.stack([heads, edge_type // 2], 1)
        if negatives:
            sample = torch.randint(entities, (batch, negatives), device=DEVICE)
            scores, tails = (
                model.score_t(queries, tails=torch.cat([tails[:, None], sample], 1)),
                torch.zeros_like(tails),
            )
        else:
            scores = model.score_t(queries)
        optimizer.zero_grad()
        (F.cross_entropy(scores, tails) + model.collect_regularization_term()).backward()
        optimizer.step()
        model.post_parameter_update()

    return step


def pykeen_evaluation(entities: int, relations: int, dim: int, batch: int, triples: int) -> Callable[[], None]:
    """Filtered ranking of this many triples, in both directions."""
    from pykeen.evaluation import RankBasedEvaluator

    model, factory = pykeen_model(entities, relations, dim)
    logging.getLogger("torch_max_mem").setLevel(logging.ERROR)  # It warns of the CPU in every call.
    evaluator, known = RankBasedEvaluator(metrics=["mrr"], add_defaults=False), factory.mapped_triples
    return lambda: evaluator.evaluate(model, known[:triples], batch, additional_filter_triples=known, use_tqdm=False)
