"""Every run that this folder's tests read, trained in one launch of two ranks."""

import json
import shutil
from types import SimpleNamespace

import torch

from introfactor import load
from introfactor.runs import Run
from tests import oracles
from tests.comparing import tensors
from tests.ranks import run_on_ranks, train_recipe

CONTEXT, HEADS = 16, 4
SENTENCES = ["naïve café €5.", "the quick brown fox", "jumps over the dog"]
SMALL = (
    f"model.dim=32 model.layers=2 model.heads={HEADS} model.kv_heads=2 model.context={CONTEXT} train.batch_size=8 "
    "train.steps=2 train.log_every=1 train.warmup_steps=1 train.precision=fp32 train.compile=false"
)
# Too small to move a float32 weight, so that a run's checkpoint shows what it started from.
STILL = "train.learning_rate=1e-30"
TP = "parallel.model_parallel_size=2"


def train_all(root):
    (root / "text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in SENTENCES * 30))
    (root / "text.txt").write_text("\n".join(SENTENCES * 9), encoding="utf-8")
    (root / "other.txt").write_text("the fox jumps over the café\n" * 12, encoding="utf-8")

    def run(name, settings, data="text.jsonl", stop_at=None):
        paths = [f"data.path={root / data}", f"run_dir={root / name}", f"cache_dir={root / 'cache'}"]
        return train_recipe, "lm", [*SMALL.split(), *settings.split(), *paths], stop_at

    tied = "model.tie_embeddings=true model.attention=standard"
    resumed = f"{tied} init_from={root / 'gone'} train.steps=4"
    cases = {
        "bytes": run("bytes", f"{TP} train.steps=50 train.learning_rate=2e-2"),
        "characters": run("characters", f"{tied} data.tokenizer=characters train.micro_batch_size=3", "text.txt"),
        "export": (export, root / "bytes", root / "bytes-export"),
        "export tied": (export, root / "characters", root / "characters-export"),
        "from run": run("from run", f"{STILL} init_from={root / 'bytes'} parallel.zero_stage=3", "other.txt"),
        "from export": run("from export", f"{STILL} init_from={root / 'bytes-export'} {TP}", "other.txt"),
        "copy": (export, root / "characters", root / "gone"),
        "stopped": run("resumed", resumed, "other.txt", stop_at=2),
        "remove": (remove, root / "gone"),
        "resumed": run("resumed", resumed, "other.txt"),
        "evaluate": (evaluate, root / "bytes", root / "other.txt"),
    }
    return SimpleNamespace(root=root, results=run_on_ranks(2, cases))


def export(world, run, folder):
    load(run, world=world).export(folder)


def remove(world, folder):
    world.once(lambda: shutil.rmtree(folder))


def evaluate(world, run, data):
    return load(run, world=world).evaluate(data=data)


def defined_logits(run, tokens):
    """In float64, by the definition, from the run's last checkpoint. `tokens` is [batch, T]."""
    weights = {name: value.double() for name, value in tensors(run).items()}
    return oracles.decoder_logits(torch.as_tensor(tokens), weights, Run(run).config().model.heads)


def defined_loss(run, tokens):
    """The mean over all tokens but the first, in consecutive windows."""
    tokens = torch.as_tensor(tokens)
    logits = torch.cat([defined_logits(run, window[None])[0] for window in tokens[:-1].split(CONTEXT)])
    return torch.nn.functional.cross_entropy(logits, tokens[1:]).item()
