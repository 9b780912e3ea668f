"""A step of the language model, through the command."""

import struct
from pathlib import Path

import numpy as np

from benchmarks.timing import DEVICE, show, step_line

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


def main(folder: Path) -> None:
    if DEVICE.type == "cuda":
        # One GPU's share of the recipe's batch on its 8 GPUs.
        on_gpu(folder, "lm-1b", "train.batch_size=32")
