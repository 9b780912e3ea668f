import pytest
import torch

from introfactor.models import softmax
from introfactor.models.products import dot
from introfactor.models.refactor import ReFactor
from introfactor.models.scores import SCORES
from introfactor.models.softmax import Candidates, Tiling
from tests import oracles

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def message_and_gradient(layer, states, relations, edges):
    heads, edge_type, tails = edges
    inbox = torch.zeros_like(states)
    sent = layer.messages(states[heads], states[tails], edge_type, relations, Candidates(states, tails), inbox)
    return inbox.index_add(0, heads, sent.to_heads).index_add(0, tails, sent.to_tails), sent


def oracle(states, relations, edges, score, n3, beta=0):
    states, relations = (each.double().requires_grad_() for each in (states.clone(), relations.clone()))
    loss = oracles.graph_loss(states, relations, edges, score, n3, None, beta)
    by_states, by_relations = torch.autograd.grad(loss, [states, relations])
    return -by_states, by_relations, oracles.cross_entropy(states, relations, edges, score)


@pytest.mark.parametrize(("tile_bytes", "queries"), [(2**20, None), (2**20, 7), (8 * 100, None)])
@pytest.mark.parametrize("beta", [0, 0.7])
@pytest.mark.parametrize("score", SCORES)
def test_the_message_is_minus_the_gradient(score, beta, tile_bytes, queries, monkeypatch):
    monkeypatch.setitem(softmax.TILE_BYTES, "cpu", tile_bytes)
    states, relations = torch.randn(30, 8).double(), torch.randn(5, 8).double()
    edges = torch.randint(30, (90,)), torch.randint(5, (90,)), torch.randint(30, (90,))
    edges[2][:5] = edges[0][:5]
    layer = ReFactor(SCORES[score], 0.1, 0.05, beta, Tiling(None, queries))
    message, sent = message_and_gradient(layer, states, relations, edges)
    expected = oracle(states, relations, edges, score, 0.05, beta)
    torch.testing.assert_close((message, sent.relation_gradient, sent.cross_entropy), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("nodes", "dim", "count"), [(1000, 64, 300), (70_001, 256, 257), (130, 100, 20_000), (900, 400, 64), (1, 8, 3)]
)
def test_bf16_products_stay_near_the_definition(device, nodes, dim, count):
    if device == "cpu" and nodes > 1000:
        nodes = 5001
    states, relations = torch.randn(nodes, dim, device=device) * dim**-0.25, torch.randn(6, dim, device=device)
    edges = [torch.randint(size, (count,), device=device) for size in (nodes, 6, nodes)]
    layer = ReFactor(SCORES["complex"], 0.1, 0.01, 0.5, Tiling(torch.bfloat16))
    message, sent = message_and_gradient(layer, states, relations, edges)
    expected = oracle(states, relations, edges, "complex", 0.01, 0.5)
    assert oracles.relative_error(message, expected[0]) < 0.01
    assert oracles.relative_error(sent.relation_gradient, expected[1]) < 0.01
    assert sent.cross_entropy.item() == pytest.approx(expected[2].item(), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_does_not_cancel_when_the_model_is_confident(device):
    states = torch.nn.functional.normalize(torch.randn(200, 64, device=device), dim=1) * 13.5**0.5
    nodes = torch.arange(200, device=device)
    edges, relations = (nodes, torch.zeros_like(nodes), nodes), torch.ones(1, 64, device=device)
    assert (states @ states.T).softmax(1).diagonal().mean() > 0.998
    layer = ReFactor(SCORES["distmult"], 0.1, 0, tiling=Tiling(torch.bfloat16))
    message, _ = message_and_gradient(layer, states, relations, edges)
    assert oracles.relative_error(message, oracle(states, relations, edges, "distmult", 0)[0]) < 0.02


@pytest.mark.parametrize("device", DEVICES)
def test_logits_that_span_more_than_float32_s_exponents(device):
    """Small whole numbers, which bf16 holds exactly. A query's best candidate leads by hundreds."""
    states = torch.randint(-1, 2, (40_000, 64), device=device).float()
    best = torch.arange(64, device=device) * 601 + 300
    states[best] = 200 * torch.eye(64, device=device)
    q, own = 2 * torch.eye(64, device=device), torch.zeros_like(best)
    out = torch.zeros_like(states)
    losses, gradient, _ = softmax.contrast(q, states[own], Candidates(states, own), Tiling(torch.bfloat16), out)
    assert oracles.relative_error(losses, 400 - 2 * states[0].double()) < 0.01
    assert oracles.relative_error(gradient, (states[best] - states[own]).double()) < 0.01
    assert oracles.relative_error(out[best], q.double()) < 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("adagrad", [False, True])
def test_the_update_in_place(device, adagrad):
    states, squares, message = torch.randn(3, 37, 5, dtype=torch.float64, device=device).unbind()
    states, squares, message = states.clone(), squares.abs(), message.clone()
    expected = states + 0.3 * message / ((squares + message**2).sqrt() + 1e-10 if adagrad else 1)
    ReFactor(SCORES["distmult"], 0.3, 0).update(states, squares if adagrad else None, message)
    torch.testing.assert_close(states, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("a_transposed", [False, True])
@pytest.mark.parametrize("b_transposed", [False, True])
def test_large_float32_products(a_transposed, b_transposed):
    a = torch.randn(300, 400).T if a_transposed else torch.randn(400, 300)
    b = torch.randn(300, 200).T if b_transposed else torch.randn(200, 300)
    assert oracles.relative_error(dot(a, b), a.double() @ b.double().T) < 1e-6
