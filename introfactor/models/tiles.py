"""How many logits exist at once. It needs no torch, so that a plan can ask."""

import math

LOGITS_AT_ONCE = {"cpu": 2**24, "cuda": 2**29}
"""In the language model's head."""
TILE_BYTES = {"cpu": 2**25 - 2**20, "cuda": 2**30}
"""In the ReFactor step. Above 32 MiB, the C library would map and zero each CPU tile anew."""
SHORT_SEQUENCE = 768
"""Up to this length, causal attention on a CPU keeps its probabilities: see `short.py`."""

_MIN_QUERIES = 128


def query_tile(length: int) -> int:
    """Of a short sequence. Smaller tiles skip more of the masked half, but make slower products."""
    return 32 if length < 128 else 64


def tile_shape(queries: int, candidates: int, dim: int, area: int, most_queries: int | None) -> tuple[int, int]:
    """Queries and candidates of a tile of at most `area` logits.

    It spans all candidates if enough queries then fit to keep the products efficient. Otherwise the candidates are cut
    into blocks, whose rows and gradients must also be small beside the tile.
    """
    fit = area // max(candidates, 1)
    whole_rows = fit >= _MIN_QUERIES
    most = max(1, min(fit if whole_rows else math.isqrt(area), most_queries or queries))
    size = max(1, math.ceil(queries / max(1, math.ceil(queries / most))))
    return size, max(1, candidates if whole_rows else area // max(size, 4 * dim))
