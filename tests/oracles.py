"""The definitions in plain float64. They share no code with the product."""

import math

import torch
from torch.nn import functional as F


def rms_norm(x, weight):
    return x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight


def angles(length, head_dim, base=10_000):
    theta = torch.arange(length).double()[:, None] / base ** (torch.arange(0, head_dim, 2).double() / head_dim)
    return theta.cos(), theta.sin()


def causal_mask(length):
    return torch.full((length, length), -math.inf, dtype=torch.float64).triu(1)


def path_outputs(queries, keys, values, mask):
    """Each of the three is a list over the paths of [batch, heads, T, head_dim]."""
    outputs = []
    for i, q in enumerate(queries):
        k, v = (
            torch.cat(each[: i + 1], 2).repeat_interleave(q.shape[1] // keys[0].shape[1], 1) for each in (keys, values)
        )
        scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[3]) + torch.cat([mask] * (i + 1), -1)
        outputs.append(scores.softmax(-1) @ v)
    return outputs


def attention(x, weights, heads, rel_pos, mask):
    """`weights` is a layer's whole parameters by name. Without `w` it is standard attention."""
    batch, length, dim = x.shape
    cos, sin = rel_pos
    paths = len(weights["w"]) if "w" in weights else 1

    def project(matrices):
        return [(x @ matrix.T).view(batch, length, -1, dim // heads).transpose(1, 2) for matrix in matrices]

    def rope(t):
        a, b = t.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    queries = project(weights["qkv.weight"][: paths * dim].chunk(paths))
    keys_values = project(weights["qkv.weight"][paths * dim :].chunk(2 * paths))
    outputs = path_outputs([*map(rope, queries)], [*map(rope, keys_values[:paths])], keys_values[paths:], mask)
    outputs = [a.transpose(1, 2).reshape(x.shape) for a in outputs]
    if "w" not in weights:
        return outputs[0] @ weights["out.weight"].T
    gate = weights["w"].sigmoid()
    mix = (gate - gate.mean()) / (gate.var(unbiased=False) + 1e-5).sqrt() if paths > 1 else 1 + 0 * gate
    total = sum(mix[i] * rms_norm(a, weights["path_norms"][i]) for i, a in enumerate(outputs))
    return rms_norm(total + weights["alpha"] * x, weights["final_norm"]) @ weights["out.weight"].T


def decoder_logits(tokens, weights, heads):
    x = weights["embedding.weight"][tokens]
    length, layer = tokens.shape[1], 0
    rel_pos = [table.to(x) for table in angles(length, x.shape[2] // heads)]
    while f"blocks.{layer}.attention_norm.weight" in weights:
        block = {name.split(".", 2)[2]: w for name, w in weights.items() if name.startswith(f"blocks.{layer}.")}
        own = {name.removeprefix("attention."): w for name, w in block.items()}
        x = x + attention(rms_norm(x, block["attention_norm.weight"]), own, heads, rel_pos, causal_mask(length).to(x))
        gate, up = (rms_norm(x, block["feed_forward_norm.weight"]) @ block["feed_forward.gate_up.weight"].T).chunk(
            2, -1
        )
        x = x + (gate * gate.sigmoid() * up) @ block["feed_forward.down.weight"].T
        layer += 1
    return rms_norm(x, weights["norm.weight"]) @ weights.get("head.weight", weights["embedding.weight"]).T


def as_numbers(x, score):
    return torch.complex(*x.chunk(2, -1)) if score == "complex" else x


def scores(states, relations, heads, edge_type, score):
    """[edges, entities]"""
    x, r = as_numbers(states, score), as_numbers(relations, score)
    return ((x[heads] * r[edge_type]) @ x.conj().T).real


def cross_entropy(states, relations, edges, score, negatives=None):
    heads, edge_type, tails = edges
    logits = scores(states, relations, heads, edge_type, score)
    if negatives is None:
        return F.cross_entropy(logits, tails, reduction="sum")
    sampled = logits[:, negatives] + math.log(len(states) / len(negatives))
    sampled = sampled.masked_fill(negatives == tails[:, None], -math.inf)
    return -torch.cat([logits.gather(1, tails[:, None]), sampled], 1).log_softmax(1)[:, 0].sum()


def graph_loss(states, relations, edges, score, n3, negatives=None, relation_prediction=0):
    """L, and N3 on R[p], which does not depend on the states."""
    heads, edge_type, tails = edges
    x, r = as_numbers(states, score), as_numbers(relations, score)
    penalty = sum(rows.abs().pow(3).sum() for rows in (x[heads], x[tails], r[edge_type]))
    which_relation = F.cross_entropy(((x[heads] * x[tails].conj()) @ r.T).real, edge_type, reduction="sum")
    return (
        cross_entropy(states, relations, edges, score, negatives) + n3 * penalty + relation_prediction * which_relation
    )


def refactor_round(states, squares, relations, edges, step_size, *loss_settings):
    """The new X and G, differentiable. `squares` is None for SGD."""
    x = states if states.requires_grad else states.clone().requires_grad_()
    message = -torch.autograd.grad(graph_loss(x, relations, edges, *loss_settings), x, create_graph=True)[0]
    if squares is None:
        return x + step_size * message, None
    squares = squares + message.detach() ** 2
    return x + step_size * message / (squares.sqrt() + 1e-10), squares


def filtered_ranks(states, relations, queries, known, score):
    """`queries` and `known` hold (head, relation, tail), reciprocals included."""
    ranks = []
    for head, relation, tail in queries:
        row = scores(states, relations, [head], [relation], score)[0]
        others = row[[entity for entity in range(len(states)) if (head, relation, entity) not in known]]
        ranks.append(1 + (others > row[tail]).sum().item() + (others == row[tail]).sum().item() / 2)
    return ranks


def relative_error(value, reference):
    value, reference = value.detach().double().cpu(), reference.detach().double().cpu()
    return ((value - reference).norm() / reference.norm().clamp_min(1e-300)).item()
