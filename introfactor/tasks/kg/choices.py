"""Settings that follow from the graph's size when they are left unset. They never depend on the hardware."""

import math

from introfactor.config import KGConfig
from introfactor.config.kg_inference import InferenceSettings
from introfactor.data.graph import Graph
from introfactor.tasks.kg.plan import DEFAULT_NEGATIVES

_ALL_ENTITIES_UP_TO = 5000
_MOST_RESTARTS = 16
_SCORES_A_ROUND = 2**28
"""What all restarts together may compute."""


def with_penalty(config: KGConfig, graph: Graph) -> KGConfig:
    """`config` with a number for `model.n3`. The fewer pairs of entities are linked, the more a model overfits."""
    if config.model.n3 is not None:
        return config
    pairs_a_triple = graph.num_entities**2 / len(graph.triples("train"))
    factor = 0.002 if config.model.layers else 0.001
    n3 = round(min(max(factor * math.sqrt(pairs_a_triple), 0.003), 0.05), 3)
    return config.model_copy(update={"model": config.model.model_copy(update={"n3": n3})})


def round_negatives(settings: InferenceSettings, graph: Graph) -> int | None:
    """The size of an inference round's samples, or None for all entities, whose cost is edges × entities."""
    if settings.negatives is None:
        return None if graph.num_entities <= _ALL_ENTITIES_UP_TO else DEFAULT_NEGATIVES
    return None if settings.negatives == "all" else min(settings.negatives, graph.num_entities)


def restart_count(settings: InferenceSettings, graph: Graph) -> int:
    # An edge's own messages cost about as much as scoring a thousand candidates.
    scores = 2 * len(graph.triples("train")) * ((round_negatives(settings, graph) or graph.num_entities) + 1000)
    return settings.restarts or min(max(_SCORES_A_ROUND // scores, 1), _MOST_RESTARTS)
