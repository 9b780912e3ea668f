"""A trained language model: evaluation, generation and export."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import torch

from introfactor.config import LMConfig
from introfactor.console import say
from introfactor.data import Corpus, prepare_corpus
from introfactor.data.preparation import reachable_cache
from introfactor.errors import UserError
from introfactor.models.decoder import Decoder
from introfactor.parallel.groups import all_ranks
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.runs.checkpoints import Checkpoint
from introfactor.tasks.lm.batches import Batches
from introfactor.tasks.lm.evaluation import held_out_loss
from introfactor.tasks.lm.export import write_export
from introfactor.tasks.lm.generation import Sampling, continuation
from introfactor.tasks.lm.task import architecture
from introfactor.tasks.lm.text import Text

_TOKENS_AT_ONCE = {"cpu": 2**11, "cuda": 2**15}
"""In evaluation. The run's own batch may have been meant for many more ranks."""


class TrainedLM:
    def __init__(self, run: Run, config: LMConfig, checkpoint: Checkpoint, world: World) -> None:
        self.config, self.checkpoint, self.world = config, checkpoint, world
        self.corpus = Corpus(run.data_folder)
        self.shape = architecture(config.model, self.corpus.vocab_size)

    @cached_property
    def model(self) -> Decoder:
        """Read on first use. It is in bf16 on a GPU that has it, unless the run's precision is fp32."""
        device = self.world.device
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = torch.bfloat16 if fast and self.config.train.precision != "fp32" else torch.float32
        model = Decoder(self.shape).requires_grad_(False)
        for name, parameter in model.named_parameters():
            parameter.data = self.checkpoint.read_into(torch.zeros_like(parameter, dtype=dtype, device=device), name)
        return model

    def evaluate(self, split: str | None = None, data: str | Path | None = None) -> dict[str, float]:
        """`loss`, `perplexity` and `tokens` of a split, by default `valid`.

        `data` is another corpus, read with the run's tokenizer. Without a split, all of it counts.
        """
        corpus = self.corpus if data is None else self.world.once(lambda: self._prepare(data, whole=split is None))
        split, context, ranks = split or "valid", self.config.model.context, all_ranks(self.world)
        windows = math.ceil(corpus.num_tokens(split) / context)
        if corpus.num_tokens(split) < 2:
            raise UserError(f"{data or 'The corpus'} has no {split} tokens to predict. Choose another --split.")
        batches = Batches(corpus, context, windows, math.ceil(_TOKENS_AT_ONCE[self.world.device.type] / context), ranks)
        return held_out_loss(self.model, batches, split, self.world.device)

    def generate(
        self,
        prompt: str,
        max_tokens: int = 256,
        *,
        temperature: float = 1,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> str:
        """The text that follows `prompt`, up to the end-of-text token. Temperature 0 takes the likeliest tokens."""
        return "".join(self.stream(prompt, max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed))

    def stream(
        self,
        prompt: str,
        max_tokens: int = 256,
        *,
        temperature: float = 1,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Iterator[str]:
        """What `generate` returns, in pieces of whole characters, each as soon as it is drawn."""
        if max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}, but should be 1 or more.")
        sampling, tokens = Sampling(temperature, top_k, top_p, seed), self._text.encode(prompt)
        context = self.config.model.context
        if len(tokens) > context:
            say(f"The prompt has {len(tokens):,} tokens. The model reads the last {context:,}, its context.")
        drawn = continuation(self.model, context, tokens, max_tokens, sampling, self.corpus.end_of_text)
        return self._text.decode(tokens, drawn)

    def export(self, folder: str | Path) -> None:
        """Write a new folder that Hugging Face transformers loads."""
        context = self.config.model.context
        self.world.once(lambda: write_export(Path(folder), self.checkpoint, self.shape, context, self.corpus))

    @cached_property
    def _text(self) -> Text:
        return Text(self.corpus)

    def _prepare(self, data: str | Path, whole: bool) -> Corpus:
        settings = self.config.data.model_copy(update={"path": str(data), **({"valid_fraction": 1} if whole else {})})
        corpus = prepare_corpus(settings, reachable_cache(self.config.cache_dir), self.corpus.tokenizer_file)
        if corpus.vocab_size > self.corpus.vocab_size or (corpus.tokenizer_file and not self.corpus.tokenizer_file):
            raise UserError(f"{data} is not in the run's vocabulary of {self.corpus.vocab_size:,}. Give ids that are.")
        return corpus
