import pytest
import torch
from torch_geometric.nn import MessagePassing

from introfactor import ReFactorConv
from introfactor.models import softmax
from tests import oracles

NODES, RELATIONS, DIM, ALPHA, LAMBDA = 11, 4, 6, 0.3, 0.05


def graph():
    heads, tails = torch.randint(NODES, (2, 40))
    tails[:3], heads[3:20] = heads[:3], 2  # self-loops and a hub
    edges = heads, torch.randint(RELATIONS, (40,)), tails
    return torch.randn(NODES, DIM, dtype=torch.float64, requires_grad=True), torch.stack([heads, tails]), edges


def make(n_ent=NODES, **options):
    conv = ReFactorConv(n_ent, RELATIONS, DIM, ALPHA, LAMBDA, **options).double()
    conv.rel_emb.weight.data.normal_()
    return conv


def oracle_rounds(conv, x, edges, rounds, score="distmult", squares=None):
    for _ in range(rounds):
        x, squares = oracles.refactor_round(x, squares, conv.rel_emb.weight, edges, ALPHA, score, LAMBDA)
    return x, squares


@pytest.mark.parametrize("tile_bytes", [2**20, 8 * 40])
@pytest.mark.parametrize("optimizer", ["SGD", "AdaGrad"])
@pytest.mark.parametrize("score", ["DistMult", "ComplEx"])
def test_a_round_is_a_gradient_step_and_is_differentiable(score, optimizer, tile_bytes, monkeypatch):
    monkeypatch.setitem(softmax.TILE_BYTES, "cpu", tile_bytes)
    conv, (x, edge_index, edges) = make(fm_optim=optimizer, fm_score_func=score), graph()
    assert isinstance(conv, MessagePassing)
    output = conv(x, edge_index, edges[1])
    squares = torch.zeros_like(x) if optimizer == "AdaGrad" else None
    expected, _ = oracle_rounds(conv, x, edges, 1, score.lower(), squares)
    torch.testing.assert_close(output, expected, rtol=0, atol=1e-10)
    inputs, direction = [x, conv.rel_emb.weight], torch.randn_like(x)
    gradients = torch.autograd.grad(output, inputs, direction)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, direction), rtol=1e-9, atol=1e-9)


def test_state_caching_continues_from_the_cached_rows():
    conv, (x, edge_index, edges) = make(30, fm_optim="AdaGrad", train_mp_init="state_caching"), graph()
    start, rows = torch.randn(30, DIM).double(), torch.randperm(30)[:NODES]
    conv.set_init_node_states(start)
    for _ in range(3):
        output = conv(x, edge_index, edges[1], rows)
    expected, squares = oracle_rounds(conv, start[rows], edges, 3, squares=torch.zeros_like(x))
    torch.testing.assert_close(output, expected, rtol=0, atol=1e-10)
    torch.testing.assert_close(conv.pull(), start.index_copy(0, rows, expected), rtol=0, atol=1e-10)
    torch.testing.assert_close(conv.squared_messages[rows], squares)

    first, _ = oracle_rounds(conv, start[rows], edges, 1, squares=torch.zeros_like(x))
    torch.testing.assert_close(conv(x, edge_index, edges[1], rows, clr_ent_state=True), first, rtol=0, atol=1e-10)


@pytest.mark.parametrize("mode", ["input", "state_caching", "1-message-passing", "12-message-passing"])
def test_inference_never_touches_the_caches(mode):
    conv, (x, edge_index, edges) = make(fm_optim="AdaGrad", infer_with=mode), graph()
    trained = conv(x, edge_index, edges[1])
    before = {name: value.clone() for name, value in conv.state_dict().items()}
    output = conv.eval()(x, edge_index, edges[1], clr_ent_state=True)
    if mode.endswith("passing"):
        expected, _ = oracle_rounds(conv, x, edges, int(mode.split("-")[0]), squares=torch.zeros_like(x))
    else:
        expected = x if mode == "input" else trained
    torch.testing.assert_close(output, expected, rtol=0, atol=1e-9)
    torch.testing.assert_close(conv.state_dict(), before, rtol=0, atol=0)


def test_inference_runs_on_more_nodes_than_training_had():
    conv, (x, edge_index, edges) = make(3).eval(), graph()
    torch.testing.assert_close(conv(x, edge_index, edges[1]), oracle_rounds(conv, x, edges, 1)[0])


def test_no_edges_send_no_messages():
    x, edge_index, edges = graph()
    assert torch.equal(make(fm_optim="AdaGrad")(x, edge_index[:, :0], edges[1][:0]), x)


def test_zero_states_have_a_finite_gradient():
    conv, (x, edge_index, edges) = make(fm_score_func="ComplEx"), graph()
    x.data[2] = 0
    assert torch.autograd.grad(conv(x, edge_index, edges[1]).sum(), x)[0].isfinite().all()


def test_a_sparse_tensor_of_edge_types():
    sparse = pytest.importorskip("torch_sparse")
    conv, (x, edge_index, edges) = make(), graph()
    adjacency = sparse.SparseTensor(row=edges[0], col=edges[2], value=edges[1], sparse_sizes=(NODES, NODES))
    torch.testing.assert_close(conv(x, adjacency), conv(x, edge_index, edges[1]))


@pytest.mark.parametrize("option", ["fm_optim", "fm_score_func", "train_mp_init", "infer_with"])
def test_an_unknown_choice_is_refused(option):
    with pytest.raises(ValueError, match=option):
        make(**{option: "message-passing"})
