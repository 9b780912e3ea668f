"""Generation with the key/value cache, beside recomputing the whole sequence for each token.

Both sides take the likeliest token, and only the last position's logits.
"""

import time

import torch

from benchmarks.tables import number, show, times
from introfactor.models.decoder import Decoder
from introfactor.tasks.lm.generation import Sampling, continuation


def cached(model: Decoder, count: int) -> list[int]:
    return list(continuation(model, count + 1, [0], count, Sampling(temperature=0)))


@torch.inference_mode()
def recomputed(model: Decoder, count: int) -> list[int]:
    tokens = [0]
    for _ in range(count):
        hidden = model.hidden_states(torch.tensor([tokens]))
        tokens.append(int(model.head(hidden[-1:]).argmax()))
    return tokens[1:]


def compare(model: Decoder, count: int) -> None:
    seconds = []
    for generate in (cached, recomputed):
        generate(model, 8)
        start = time.perf_counter()
        generate(model, count)
        seconds.append(time.perf_counter() - start)
    show(
        f"generating {count} tokens: {model.shape.layers} layers of width {model.shape.dim}",
        f"{number(count / seconds[0])} tokens a second",
        times(seconds[1] / seconds[0], "recomputing", 5),
    )
