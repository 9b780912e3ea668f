"""The language model's loss on held-out text."""

import math

import torch

from introfactor.models.decoder import Decoder
from introfactor.tasks.lm.batches import Batches


@torch.no_grad()
def held_out_loss(
    model: Decoder, batches: Batches, split: str, device: torch.device, limit: int | None = None
) -> dict[str, float]:
    """Every token but the split's first, which has nothing before it, counts exactly once. Empty if there is none."""
    count = batches.corpus.num_tokens(split) - 1
    count = min(count, limit or count)
    if count < 1:
        return {}
    total = torch.zeros((), dtype=torch.float64, device=device)
    for tokens, targets in batches.held_out(split, count):
        total += model(tokens.to(device), targets.to(device))
    loss = batches.ranks.total(total).item() / count
    return {"loss": loss, "perplexity": math.exp(min(loss, 700)), "tokens": count}
