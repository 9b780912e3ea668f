"""Generation with the key/value cache against recomputing the whole sequence for each token.

    python -m benchmarks.generation [--tokens 512] [model.dim=768 ...]

The model is the `lm` recipe's, untrained. Both sides take the likeliest token, and only the last position's logits.
"""

import argparse
import time
from collections.abc import Callable

import torch

from introfactor.config import LMConfig, load_config
from introfactor.models.decoder import Decoder
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import placement_of
from introfactor.parallel.world import World
from introfactor.tasks.lm.generation import Sampling, continuation
from introfactor.tasks.lm.task import architecture

VOCABULARY = 257


def cached(model: Decoder, count: int) -> list[int]:
    return list(continuation(model, count + 1, [0], count, Sampling(temperature=0)))


@torch.inference_mode()
def recomputed(model: Decoder, count: int) -> list[int]:
    tokens = [0]
    for _ in range(count):
        hidden = model.hidden_states(torch.tensor([tokens], device=model.head.weight.device))
        tokens.append(int(model.head(hidden[-1:]).argmax()))
    return tokens[1:]


def timed(generate: Callable[[Decoder, int], list[int]], model: Decoder, count: int) -> tuple[float, list[int]]:
    generate(model, 8)
    start = time.perf_counter()
    tokens = generate(model, count)
    return time.perf_counter() - start, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--tokens", type=int, default=512)
    arguments = parser.parse_args()
    config = load_config("lm", ["data.path=unused", *arguments.overrides])
    assert isinstance(config, LMConfig)

    device = World.alone().device
    with device:
        model = Decoder(architecture(config.model, VOCABULARY)).requires_grad_(False)
    for name, parameter in model.named_parameters():
        start_lm_parameter(parameter.zero_(), name, placement_of(parameter), config.seed)
    model.to(torch.bfloat16 if device.type == "cuda" else torch.float32)

    count = arguments.tokens
    (fast, ours), (slow, theirs) = (timed(generate, model, count) for generate in (cached, recomputed))
    where = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    print(f"{count} tokens at width {config.model.dim} with {config.model.layers} layers, on {where}")
    print(f"  cached      {fast:7.2f} s  {count / fast:7.1f} tokens a second")
    print(f"  recomputed  {slow:7.2f} s  {count / slow:7.1f} tokens a second")
    print(f"  {slow / fast:.1f} times as fast; {sum(a == b for a, b in zip(ours, theirs, strict=True))} tokens agree")


if __name__ == "__main__":
    main()
