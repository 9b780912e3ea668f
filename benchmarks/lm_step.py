"""A step of the language model, through the command."""

from pathlib import Path
from unittest import mock

import torch
from torch.nn import functional as F

from benchmarks import generation
from benchmarks.attention import causal_masks, dense
from benchmarks.generated import random_corpus
from benchmarks.tables import duration, number, show, times
from benchmarks.timing import DEVICE, PRECISIONS, seconds, step_line
from introfactor.config import LMConfig, load_config
from introfactor.models.decoder import Decoder
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import placement_of
from introfactor.tasks.lm.task import architecture

DEMO_TEXT, BYTES = "data.path=demo:python-docs", 257


def on_gpu(folder: Path) -> None:
    # One GPU's share of the recipe's batch on its 8 GPUs.
    line = step_line("lm-1b", [*random_corpus(folder), "train.batch_size=32"], every=2, lines=3)
    show(
        "`lm-1b` step: context 4,096, batch 32, bf16",
        duration(line["seconds"]),
        f"{line['tokens_per_second']:,.0f} tokens a second",
        f"{number(line['flops_per_second'] / 1e12)} TFLOP/s",
        *([f"MFU **{line['mfu']:.1%}** (goal 50%)"] if "mfu" in line else []),
        f"peak {line['peak_memory'] / 1e9:.1f} GB",
    )


def untrained(*settings: str) -> Decoder:
    config = load_config("lm", [DEMO_TEXT, *settings])
    assert isinstance(config, LMConfig)
    model = Decoder(architecture(config.model, BYTES))
    for name, parameter in model.named_parameters():
        start_lm_parameter(parameter.data.zero_(), name, placement_of(parameter), 0)
    return model


def dense_step(model: Decoder, context: int, batch: int) -> float:
    """Seconds with the dense formula, in eager float32 under torch's AdamW, with no engine."""
    optimizer, masks = torch.optim.AdamW(model.parameters()), causal_masks(context, torch.float32)
    tokens, targets = torch.randint(BYTES, (2, batch, context))

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    with mock.patch("introfactor.models.attention.attend", lambda q, k, v, *_: dense(q, k, v, masks[len(k) - 1])):
        return seconds(step)


def on_cpu(dim: int, context: int, batch: int, goals: dict[str, float]) -> None:
    shape = f"model.dim={dim} model.heads={dim // 64} model.layers=2 model.context={context}".split()
    peer = dense_step(untrained(*shape), context, batch)
    for precision in PRECISIONS:
        settings = [DEMO_TEXT, *shape, f"train.batch_size={batch}", f"train.precision={precision}"]
        own = step_line("lm", settings, every=1, lines=3)["seconds"]
        show(
            f"`lm` step in {precision}: 2 layers of width {dim}, context {context:,}, batch {batch}",
            duration(own),
            times(peer / own, "the dense formula", goals.get(precision)),
        )


def main(folder: Path) -> None:
    if DEVICE.type == "cuda":
        on_gpu(folder)
    else:
        on_cpu(768, 1024, 2, {"fp32": 1.3, "bf16": 3})
        on_cpu(320, 400, 5, {})
        generation.compare(untrained(), 512)
