"""What `init_from` names, and the corpus that a run therefore trains on. Nothing here imports torch."""

import json
import math
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from introfactor.config import LMConfig
from introfactor.config.lm import LMModel
from introfactor.data import Corpus, prepare_corpus, tokenizing
from introfactor.data.tokenizer_sources import TOKENIZER
from introfactor.errors import UserError
from introfactor.runs import Run

EXPORT_FORMAT = 1
MODEL_TYPE = "introfactor"


class Origin:
    """A run, one of its checkpoint folders, or an export."""

    def __init__(self, path: Path) -> None:
        self.path = path
        step = re.fullmatch(r"step-(\d+)", path.name) if path.parent.name == "checkpoints" else None
        self.checkpoint = step[1] if step else "best"
        run = Run(path.parents[1] if step else path)
        self.run = run if run.exists() else None
        self.shape, self.vocab_size = _describe_run(run) if self.run else _describe_export(path)
        self.tokenizer_file = _tokenizer_in(run.data_folder if self.run else path)

    def check(self, model: LMModel) -> None:
        own = model.shape()
        if differing := [key for key in own if own[key] != self.shape[key]]:
            here = ", ".join(f"model.{key} is {json.dumps(own[key])}" for key in differing)
            there = " ".join(f"model.{key}={json.dumps(self.shape[key])}" for key in differing)
            message = f"init_from: {self.path} has another architecture than this config, where {here}. Add {there}"
            raise UserError(message.replace('"', ""))


def training_corpus(config: LMConfig, most_bytes: float = math.inf) -> Corpus:
    """The prepared text. With `init_from`, a run that has no checkpoint yet is first compared with its origin."""
    run = Run(config.run_dir)
    if not config.init_from:
        return _prepare_with(config, None, most_bytes)
    if run.checkpoint_steps():
        return _prepare_with(config, _tokenizer_in(run.data_folder), most_bytes)
    origin = Origin(config.init_from)
    origin.check(config.model)
    corpus = _prepare_with(config, origin.tokenizer_file, most_bytes)
    if corpus.vocab_size != origin.vocab_size:
        raise UserError(
            f"init_from: {origin.path} has a vocabulary of {origin.vocab_size:,}, and {config.data.path} one of "
            f"{corpus.vocab_size:,}. Give token ids of the same vocabulary, with data.vocab_size={origin.vocab_size}."
        )
    return corpus


def _prepare_with(config: LMConfig, file: Path | None, most_bytes: float) -> Corpus:
    if file is None:
        return prepare_corpus(config.data, config.cache_dir, None, most_bytes)
    # Written as a run keeps it, so that a resume, which reads the run's copy, finds this corpus in the cache.
    tokenizer = tokenizing.load_tokenizer(file)
    with TemporaryDirectory() as name:
        folder = Path(name)
        tokenizing.save_tokenizer(tokenizer, tokenizing.end_of_text(tokenizer, file, config.data.end_of_text), folder)
        return prepare_corpus(config.data, config.cache_dir, folder / TOKENIZER, most_bytes)


def _tokenizer_in(folder: Path) -> Path | None:
    return folder / TOKENIZER if (folder / TOKENIZER).exists() else None


def _describe_run(run: Run) -> tuple[dict[str, Any], int]:
    config = run.config()
    if not isinstance(config, LMConfig):
        raise UserError(f"init_from: {run.folder} is a graph model's run. Give a language model's run or export.")
    return config.model.shape(), Corpus(run.data_folder).vocab_size


def _describe_export(folder: Path) -> tuple[dict[str, Any], int]:
    try:
        stored = json.loads((folder / "config.json").read_bytes())
        if stored["model_type"] != MODEL_TYPE:
            raise ValueError(f"it holds a {stored['model_type']} model")
        if stored["format"] > EXPORT_FORMAT:
            raise UserError(
                f"init_from: {folder} has format {stored['format']}, and this release reads up to {EXPORT_FORMAT}. "
                "Upgrade introfactor."
            )
        return {key: stored[key] for key in LMModel().shape()}, stored["vocab_size"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"init_from: {folder} is neither a run nor an export ({error}). "
            "Give a folder that `introfactor train` or `introfactor export` wrote."
        ) from None
