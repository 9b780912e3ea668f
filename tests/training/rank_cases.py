"""Cases that look inside the ranks. Each returns errors against the float64 definitions, or what it saw."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from introfactor import IntrospectiveAttention
from introfactor.config import load_config
from introfactor.config.kg import KGModel
from introfactor.config.lm import LMModel
from introfactor.models.decoder import Decoder
from introfactor.models.softmax import Tiling
from introfactor.models.split import placement_of
from introfactor.parallel.megatron import MegatronSplit
from introfactor.parallel.routes import Gather
from introfactor.runs import checkpoints
from introfactor.tasks.kg.batches import Queries, SampledBatch, WholeBatch
from introfactor.tasks.kg.caches import Caches
from introfactor.tasks.lm.task import architecture
from introfactor.tasks.task import build_task
from introfactor.training.engine import Engine
from introfactor.training.prefetch import prefetched
from tests import oracles
from tests.ranks import train_recipe


def own_part(whole, placement):
    return whole if placement.index is None else whole.index_select(placement.dim, torch.tensor(placement.index))


def split_errors(model, weights):
    """The largest difference between a split model's gradients and its parts of the whole ones."""
    errors = []
    for name, parameter in model.named_parameters():
        expected = own_part(weights[name].grad, placement_of(parameter))
        errors.append((parameter.grad[: len(expected)].cpu() - expected).norm().item())
    return max(errors)


def fill_randomly(model):
    weights = {}
    for name, parameter in model.named_parameters():
        whole = torch.randn(placement_of(parameter).shape, dtype=torch.float64) / (2 if name.endswith("weight") else 1)
        part = own_part(whole, placement_of(parameter))
        parameter.data.zero_()[: len(part)] = part
        weights[name] = whole.requires_grad_()
    return weights


def split_decoder(world, vocab_size, sequence_parallel, settings):
    torch.manual_seed(0)
    shape = architecture(LMModel(dim=16, layers=2, heads=4, **settings), vocab_size)
    model = Decoder(shape, MegatronSplit(torch.distributed.group.WORLD, sequence_parallel)).to(world.device).double()
    weights = fill_randomly(model)
    tokens, targets = torch.randint(vocab_size, (2, 3, 8))
    tokens[0, 0], targets[0, 0], targets[1, 3:] = vocab_size - 1, vocab_size - 1, -100
    loss = model(tokens.to(world.device), targets.to(world.device))
    loss.backward()
    logits = oracles.decoder_logits(tokens, weights, 4)
    expected = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="sum")
    expected.backward()
    return max(abs(loss.item() - expected.item()), split_errors(model, weights))


def split_public_layer(world):
    torch.manual_seed(0)
    whole = IntrospectiveAttention(SimpleNamespace(model_parallel_size=1), 16, 4)
    torch.manual_seed(world.rank)  # The first rank's seed counts.
    layer = IntrospectiveAttention(SimpleNamespace(model_parallel_size=world.size), 16, 4)
    assert torch.equal(layer.qkv.weight, own_part(whole.qkv.weight, placement_of(layer.qkv.weight)))
    assert [base.__name__ for linear in (layer.qkv, layer.out) for base in type(linear).__bases__] == [
        "ColumnParallelLinear",
        "RowParallelLinear",
    ]
    torch.manual_seed(0)
    weights = fill_randomly(layer.to(world.device).double())
    x, bias, rel_pos = torch.randn(2, 7, 16).double(), torch.randn(2, 4, 7, 7).double(), oracles.angles(7, 4)
    given, exact = x.to(world.device, copy=True).requires_grad_(), x.requires_grad_()
    output = layer(given, [table.to(world.device) for table in rel_pos], bias.to(world.device)).cpu()
    expected = oracles.attention(exact, weights, 4, rel_pos, bias)
    for result in (output, expected):
        result.sin().sum().backward()
    differences = (output - expected, given.grad.cpu() - exact.grad)
    return max(split_errors(layer, weights), *(each.abs().max().item() for each in differences))


def replicated_parameters(world, overrides, steps):
    """Those parameters that every rank holds whole, after some steps."""
    config = load_config("lm-demo", overrides)
    task = build_task(config, world)
    engine = Engine(task, config, world)
    engine.start()
    for batch in prefetched(task.batch, range(1, steps + 1), world.device):
        engine.step(batch, 0.01)
    parameters = engine.model.named_parameters()
    return {name: engine.read_parameter(name).tolist() for name, each in parameters if placement_of(each).index is None}


class GivenOwners:
    def __init__(self, owners, ranks):
        self.owners, self.sizes = owners, np.bincount(owners, minlength=ranks).tolist()

    def owner(self, ids):
        return self.owners[ids]

    def local(self, ids):
        return np.array([np.sum(self.owners[:each] == self.owners[each]) for each in ids], np.int64)

    def members(self, rank):
        return np.flatnonzero(self.owners == rank)


def sharded_step(world, seed, entities, edge_count, negatives, settings):
    """The largest error in X, G, the loss and R's gradient of a float64 step, under a random, uneven partition."""
    torch.manual_seed(seed)
    model = KGModel(dim=6, n3=0.03, step_size=0.2, **settings)
    owners = GivenOwners(torch.randint(world.size, (entities,)).numpy(), world.size)
    states, squares, relations = (
        torch.randn(entities, 6).double(),
        torch.rand(entities, 6).double(),
        torch.randn(4, 6).double(),
    )
    edges = [torch.randint(size, (edge_count,)) for size in (entities, 4, entities)]
    edges[0][: edge_count // 2], edges[2][-1] = 0, edges[0][-1]  # a hub and a self-loop
    sample = torch.randperm(entities)[:negatives].sort().values if negatives else None

    caches = Caches(model, owners, world, Tiling(None, 7), dtype=torch.float64)
    tables = [(table, whole) for table, whole in ((caches.states, states), (caches.squares, squares)) if table]
    for table, whole in tables:
        assert len(table.shard) == owners.sizes[world.rank]
        table.shard.copy_(whole[owners.members(world.rank)])
    queries = Queries(*(each.numpy() for each in edges))
    if negatives:
        step, batch = caches.sampled_step, SampledBatch.of(queries, sample.numpy(), owners, world.rank)
    else:
        step = caches.unrolled_step if model.gradient == "unrolled" else caches.whole_step
        batch = WholeBatch.of(queries, owners, world.rank)
    everything = Gather.of(np.arange(entities), owners, world.rank)
    batch, everything = next(prefetched(lambda _: (batch, everything), range(1), world.device))
    with torch.no_grad():
        found = [caches.group.total(each) / world.size for each in step(batch, relations.to(world.device))]
    found += [table.pull(everything) for table, _ in tables]

    relations.requires_grad_()
    loss_settings = (model.score, model.n3, sample, model.relation_prediction)
    after = oracles.refactor_round(states, squares if caches.squares else None, relations, edges, 0.2, *loss_settings)
    scored = after[0] if model.gradient == "unrolled" else states
    gradient = torch.autograd.grad(oracles.graph_loss(scored, relations, edges, *loss_settings), relations)[0]
    expected = [oracles.cross_entropy(scored, relations, edges, model.score, sample), gradient, *after]
    return max((a.cpu() - b).abs().max().item() for a, b in zip(found, expected, strict=False))


def train_with_fault(world, recipe, overrides, fault):
    """Train while the last rank alone meets a fault, between the checkpoints of steps 4 and 8."""
    step_of, save_file = Engine.step, checkpoints.save_file
    count = 0

    def step(engine, batch, rate):
        nonlocal count
        count += 1
        if fault == "loss" and count == 6:
            for parameter in engine.model.parameters():
                parameter.data.fill_(torch.nan)
        result = step_of(engine, batch, rate)
        if fault == "cache" and count == 8:
            engine._task.caches.squares.shard[0, 0] = torch.inf
        return result

    def save(tensors, path):
        if fault == "disk" and count > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        save_file(tensors, path)

    with pytest.MonkeyPatch.context() as patch:
        if world.rank == world.size - 1:
            patch.setattr(Engine, "step", step)
            patch.setattr(checkpoints, "save_file", save)
        return train_recipe(world, recipe, overrides)
