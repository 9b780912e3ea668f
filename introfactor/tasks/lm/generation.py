"""Continuing a sequence of tokens: the key/value cache, and the choice of the next token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from introfactor.errors import UserError
from introfactor.models.decoder import Decoder


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1
    """0 always takes the likeliest token."""
    top_k: int | None = None
    """Draw from only this many of the likeliest tokens."""
    top_p: float = 1
    """Of those, draw from only the fewest whose probabilities sum to this."""
    seed: int | None = None
    """None gives another text each time."""

    def __post_init__(self) -> None:
        for name, valid, mend in (
            ("temperature", 0 <= self.temperature < math.inf, "0 or more"),
            ("top_k", self.top_k is None or self.top_k >= 1, "1 or more"),
            ("top_p", 0 < self.top_p <= 1, "more than 0 and at most 1"),
            ("seed", self.seed is None or 0 <= self.seed < 2**64, "a whole number from 0 to 2^64 − 1"),
        ):
            if not valid:
                raise UserError(f"{name} is {getattr(self, name)}, but should be {mend}.")

    def draw(self, logits: Tensor, generator: torch.Generator) -> int:
        """One token from logits [words]."""
        if self.temperature == 0:
            return int(logits.argmax())
        words = None
        if self.top_k or self.top_p < 1:
            logits, words = logits.topk(min(self.top_k or len(logits), len(logits)))
        probabilities = ((logits.double() - logits.max()) / self.temperature).softmax(0)
        if self.top_p < 1:
            probabilities *= probabilities.cumsum(0) - probabilities < self.top_p
        choice = torch.multinomial(probabilities, 1, generator=generator)
        return int(choice if words is None else words[choice])


class Reader:
    """Reads a sequence piece by piece, and keeps every path's keys and values for up to `window` positions.

    The model has never seen a distance beyond its context. So a full window starts again from its later half, which
    costs each further token one more position of a batched pass.
    """

    def __init__(self, model: Decoder, window: int) -> None:
        shape, weight = model.shape, model.head.weight
        self._model, self._window = model, window
        self._tokens: list[int] = []
        self._cache = weight.new_empty(
            shape.layers, 2, 1, shape.paths * shape.kv_heads, window, shape.dim // shape.heads
        )
        self._caches = [partial(self._remember, keys, values) for keys, values in self._cache]

    @torch.inference_mode()
    def read(self, tokens: Sequence[int]) -> Tensor:
        """The logits [words] of what follows `tokens`, which follow all that was read before."""
        if len(self._tokens) + len(tokens) > self._window:
            kept = self._tokens[len(self._tokens) - self._window // 2 :]
            tokens, self._tokens = [*kept, *tokens][-self._window :], []
        device, start = self._cache.device, len(self._tokens)
        self._tokens += tokens
        positions = torch.arange(start, len(self._tokens), device=device)
        hidden = self._model.hidden_states(torch.tensor([tokens], device=device), positions, None, self._caches)
        return self._model.head(hidden[-1:])[0]

    def _remember(self, keys: Tensor, values: Tensor, new_keys: Tensor, new_values: Tensor) -> tuple[Tensor, Tensor]:
        stop = len(self._tokens)
        start = stop - new_keys.shape[2]
        keys[:, :, start:stop], values[:, :, start:stop] = new_keys, new_values
        return keys[:, :, :stop], values[:, :, :stop]


def continuation(
    model: Decoder, context: int, prompt: Sequence[int], count: int, sampling: Sampling, end: int | None = None
) -> Iterator[int]:
    """The next `count` tokens, or those before the token `end`."""
    reader = Reader(model, min(context, len(prompt) + count))
    generator = torch.Generator(model.head.weight.device)
    generator.manual_seed(generator.seed() if sampling.seed is None else sampling.seed)
    unread = prompt
    for _ in range(count):
        token = sampling.draw(reader.read(unread), generator)
        if token == end:
            return
        yield token
        unread = [token]
