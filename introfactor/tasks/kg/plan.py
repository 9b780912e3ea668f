"""What a `kg` run will cost, from its sizes alone. Nothing here imports torch."""

import math
from typing import Any

from introfactor.config import KGConfig
from introfactor.models.tiles import TILE_BYTES, tile_shape

ALL_ENTITIES_UP_TO = 50_000
DEFAULT_NEGATIVES = 1024
_BATCH_TENSORS = 16
"""About how many [queries, dim] tensors a step holds at its peak."""


def negatives_for(config: KGConfig, num_entities: int) -> int | None:
    """The size of a step's sample, or None for all entities."""
    model = config.model
    if model.negatives is None:
        small = num_entities <= ALL_ENTITIES_UP_TO or model.gradient == "unrolled"
        return None if small else DEFAULT_NEGATIVES
    return None if model.negatives == "all" else min(model.negatives, num_entities)


def step_traffic(
    config: KGConfig, num_entities: int, num_relations: int, ranks: int, cut_fraction: float
) -> dict[str, int]:
    """Bytes that a rank sends plus receives in a step, by purpose, with ring collectives and an even partition."""
    row, batch, others = 4 * config.model.dim, config.train.batch_size, (ranks - 1) / ranks
    gather, all_reduce = 2 * others, 4 * others
    negatives = negatives_for(config, num_entities)
    if negatives is None:
        traffic = {
            "edge_ends": gather * min(batch, num_entities) * row,
            "softmax": all_reduce * batch * (row + 4 * ranks),
        }
    else:
        # A cut edge's tail goes out and its message returns; each trip is sent by one rank and received by another.
        traffic = {"negatives": 2 * gather * negatives * row, "cut_edges": 4 * cut_fraction * batch / ranks * row}
    traffic["relation_gradient"] = all_reduce * 2 * num_relations * row
    return {name: round(size) for name, size in traffic.items()}


def estimate(
    config: KGConfig, num_entities: int, num_relations: int, num_triples: int, ranks: int, on_gpu: bool
) -> dict[str, Any]:
    """Memory is a rank's, in bytes, above the empty process. `auto` precision is taken to be bf16, and the partition
    to cut as many edges as a random one."""
    model, train, row = config.model, config.train, 4 * config.model.dim
    batch, negatives = min(train.batch_size, 2 * num_triples), negatives_for(config, num_entities)
    shard, caches = math.ceil(num_entities / ranks), 2 if model.optimizer == "adagrad" else 1
    queries, candidates = (math.ceil(batch / ranks), negatives) if negatives else (batch, shard)
    itemsize = 4 if train.precision == "fp32" else 2
    area = TILE_BYTES["cuda" if on_gpu else "cpu"] // itemsize
    tile = math.prod(tile_shape(queries, candidates, model.dim, area, train.micro_batch_size))
    relations = 2 * num_relations * model.dim

    tables = {"caches": caches * shard * row}
    if not negatives:
        # The unrolled gradient keeps the first round's messages, their scale, the output, and gradients of these.
        tables["messages"] = (7 if model.gradient == "unrolled" else 1) * shard * row
    if model.layers:
        # Validation by inference: X, G and messages for each of two starts, and their results side by side.
        tables["inference"] = 8 * shard * row
    memory, host_memory = ({}, tables) if on_gpu and config.cache.device == "cpu" else (tables, {})
    memory |= {"relations": 3 * 4 * relations, "batch": _BATCH_TENSORS * queries * row, "tile": tile * (itemsize + 4)}
    if on_gpu and itemsize == 2 and not negatives and config.cache.device != "cpu":
        memory["candidates_in_bf16"] = shard * row // 2

    checkpoint = caches * num_entities * (row + 8) + 2 * 4 * relations
    products = 10 if model.gradient == "unrolled" else 3
    return {
        "parameters": relations,
        "flops_per_step": 2 * products * batch * (negatives or num_entities) * model.dim,
        "steps": train.steps or math.ceil((train.epochs or 1) * math.ceil(num_triples / math.ceil(batch / 2))),
        "memory": memory,
        "host_memory": host_memory,
        "disk": {
            # The triples, an index of both directions, and about 40 bytes of label and partition an entity.
            "prepared_data": 28 * num_triples + 40 * num_entities,
            # The newest, the best and the one being written.
            "checkpoints": (train.keep_last + 2 + len(train.keep_steps)) * checkpoint,
        },
        "traffic": step_traffic(config, num_entities, num_relations, ranks, 1 - 1 / ranks),
    }
