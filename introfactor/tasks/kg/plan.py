"""What a `kg` run will cost, from its sizes alone. Nothing here imports torch."""

from introfactor.config import KGConfig

ALL_ENTITIES_UP_TO = 50_000
DEFAULT_NEGATIVES = 1024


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
