"""Settings of the language model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from introfactor.config.common import RunSettings, TrainSettings
from introfactor.config.data import TextData
from introfactor.config.section import AbsolutePath, Fraction, Section
from introfactor.errors import UserError

Decay = Annotated[float, Field(ge=0, lt=1)]


class LMModel(Section):
    dim: PositiveInt = 256
    """The width."""
    layers: PositiveInt = 4
    """Blocks of attention and SwiGLU."""
    heads: PositiveInt = 4
    """Query heads of each path."""
    kv_heads: PositiveInt | None = None
    """Key/value heads of each path, for grouped queries. Unset: as many as `heads`."""
    attention: Literal["introspective", "standard"] = "introspective"
    """`standard` is the plain baseline."""
    paths: PositiveInt = 3
    """P, the paths of introspective attention."""
    ffn_dim: PositiveInt | None = None
    """The feed-forward width. Unset: 8/3 of `dim`, rounded up to a multiple of 32 (256 from width 1,024)."""
    context: PositiveInt = 256
    """Tokens in a sequence."""
    rope_base: PositiveFloat = 10_000
    """The base of the rotary embedding's frequencies."""
    tie_embeddings: bool = False
    """Use the embedding as the head."""

    @property
    def feed_forward(self) -> int:
        multiple = 256 if self.dim >= 1024 else 32
        return self.ffn_dim or -(-8 * self.dim // (3 * multiple)) * multiple

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dim % (2 * self.heads):
            fits = [heads for heads in range(1, self.dim) if self.dim % (2 * heads) == 0]
            raise ValueError(f"{self.heads} heads do not cut dim {self.dim} into even sizes; these would: {fits}")
        if self.kv_heads and self.heads % self.kv_heads:
            fits = [heads for heads in range(1, self.heads + 1) if self.heads % heads == 0]
            raise ValueError(f"kv_heads {self.kv_heads} does not divide heads {self.heads}; these would: {fits}")
        return self

    def shape(self) -> dict[str, Any]:
        """The settings that weights belong to, with none left unset. Weights suit any context."""
        paths = self.paths if self.attention == "introspective" else 1
        derived = {"kv_heads": self.kv_heads or self.heads, "paths": paths, "ffn_dim": self.feed_forward}
        return self.model_dump(exclude={"context"}) | derived

    def split_sizes(self) -> list[int]:
        """The values of `model_parallel_size` that give every rank whole heads and an equal feed-forward."""
        heads = self.kv_heads or self.heads
        return [size for size in range(1, heads + 1) if heads % size == 0 and self.feed_forward % size == 0]


class LMTrain(TrainSettings):
    tokens: PositiveInt | None = None
    """The run's length in tokens. It wins over `epochs`."""
    batch_size: PositiveInt = 32
    """The global batch in sequences."""
    learning_rate: PositiveFloat = 1e-3
    """AdamW's peak rate."""
    schedule: Literal["cosine", "wsd", "constant"] = "cosine"
    """The rate after the warm-up; `wsd` is warm-up–stable–decay."""
    warmup_steps: NonNegativeInt = 100
    """Steps of linear warm-up."""
    decay_fraction: Fraction = 0.2
    """The last part of the run, in which `wsd` decays linearly."""
    final_rate_ratio: Fraction = 0.1
    """The last step's rate as a part of the peak."""
    betas: tuple[Decay, Decay] = (0.9, 0.95)
    """AdamW's decay rates."""
    weight_decay: NonNegativeFloat = 0.1
    """AdamW's weight decay, on matrices only."""
    clip: NonNegativeFloat = 1
    """The largest gradient norm; 0 turns clipping off."""
    activation_checkpointing: bool = False
    """Compute each block again in the backward pass instead of keeping its activations."""
    eval_tokens: PositiveInt = 2**21
    """Periodic validation reads at most this many tokens."""


class LMParallel(Section):
    model_parallel_size: PositiveInt = 1
    """Ranks that share the heads of one copy of the model."""
    sequence_parallel: bool = False
    """Also split the tokens over those ranks between the linears."""
    zero_stage: int = Field(default=1, ge=0, le=3)
    """The ZeRO stage over the data-parallel ranks. 0 needs `train.precision: fp32`."""
    offload_optimizer: bool = False
    """Keep and step AdamW's state in host memory."""


class LMConfig(RunSettings):
    task: Literal["lm"]
    init_from: AbsolutePath | None = None
    """A run, one of its checkpoint folders, or an export. Its weights and tokenizer start this run."""
    data: TextData
    model: LMModel = LMModel()
    train: LMTrain
    parallel: LMParallel = LMParallel()

    @model_validator(mode="after")
    def _check(self) -> Self:
        model, train, parallel = self.model, self.train, self.parallel
        size = parallel.model_parallel_size
        if train.steps is None and train.tokens is None and train.epochs is None:
            raise ValueError("the run has no length: set train.steps, train.tokens or train.epochs")
        if size not in model.split_sizes():
            raise ValueError(
                f"parallel.model_parallel_size {size} must divide the {model.kv_heads or model.heads} heads and the "
                f"feed-forward width {model.feed_forward}; these would: {model.split_sizes()}"
            )
        if parallel.sequence_parallel and model.context % size:
            raise ValueError(f"sequence parallelism needs model.context to be a multiple of {size}")
        if parallel.zero_stage == 0 and (train.precision != "fp32" or parallel.offload_optimizer):
            raise ValueError("parallel.zero_stage 0 needs train.precision=fp32 and no offload; use stage 1")
        return self

    def check_ranks(self, ranks: int) -> None:
        size = self.parallel.model_parallel_size
        if ranks % size:
            fits = [other for other in self.model.split_sizes() if ranks % other == 0]
            raise UserError(
                f"parallel.model_parallel_size {size} does not divide {ranks} rank(s). Use a multiple of {size} "
                f"ranks, such as --ranks {size}, or one of these sizes: {fits}."
            )
