"""A step of the language model, through the command."""

import struct
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.attention import causal_masks, dense
from benchmarks.timing import DEVICE, seconds, show, step_line
from introfactor.config import LMConfig, load_config
from introfactor.models.decoder import Decoder
from introfactor.models.initial import start_lm_parameter
from introfactor.models.split import placement_of
from introfactor.tasks.lm.task import architecture

VOCAB_SIZE = 50_257


def random_corpus(folder: Path, tokens: int = 2**23) -> list[str]:
    """Settings for one document of Zipf-distributed tokens in Megatron's format, which needs no tokenizer."""
    (np.random.default_rng(0).zipf(1.2, tokens) % VOCAB_SIZE).astype("<u2").tofile(folder / "tokens.bin")
    (folder / "tokens.idx").write_bytes(struct.pack("<9sQBQQiqqq", b"MMIDIDX\0\0", 1, 8, 1, 2, tokens, 0, 0, 1))
    return [f"data.path={folder / 'tokens.idx'}", "data.tokenizer=bytes", f"data.vocab_size={VOCAB_SIZE}"]


def on_gpu(folder: Path, recipe: str, *settings: str) -> None:
    line = step_line(recipe, [*random_corpus(folder), *settings], every=2, lines=3)
    figures = {"tokens_a_second": line["tokens_per_second"], "TFLOPs": line["flops_per_second"] / 1e12}
    show(" ".join([recipe, *settings]), **figures, MFU=line.get("mfu"), peak_GB=line["peak_memory"] / 1e9)


def dense_step(settings: list[str]) -> float:
    """Seconds for the same model with the dense formula, in eager float32 under torch's AdamW, with no engine."""
    config = load_config("lm", settings)
    assert isinstance(config, LMConfig)
    model = Decoder(architecture(config.model, 257))
    for name, parameter in model.named_parameters():
        start_lm_parameter(parameter.data.zero_(), name, placement_of(parameter), 0)
    optimizer, masks = torch.optim.AdamW(model.parameters()), causal_masks(config.model.context, torch.float32)
    tokens, targets = torch.randint(257, (2, config.train.batch_size, config.model.context))

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    with mock.patch("introfactor.models.attention.attend", lambda q, k, v, *_: dense(q, k, v, masks[len(k) - 1])):
        return seconds(step)


def on_cpu(dim: int, context: int, batch: int) -> None:
    settings = (
        f"model.dim={dim} model.heads={dim // 64} model.layers=2 model.context={context} train.batch_size={batch}"
    )
    given = ["data.path=demo:python-docs", *settings.split()]
    peer = dense_step(given)
    for precision in ("fp32", "bf16"):
        own = step_line("lm", [*given, f"train.precision={precision}"], every=1, lines=3)["seconds"]
        show(
            f"lm step, 2 layers of width {dim}, context {context:,}, batch {batch}, {precision}",
            ms=own * 1e3,
            times_dense=peer / own,
        )


def main(folder: Path) -> None:
    if DEVICE.type == "cuda":
        # One GPU's share of the recipe's batch on its 8 GPUs.
        on_gpu(folder, "lm-1b", "train.batch_size=32")
    else:
        on_cpu(768, 1024, 2)
        on_cpu(320, 400, 5)
