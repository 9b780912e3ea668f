"""Settings that both tasks have."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from introfactor.config.cluster import LaunchSettings, SlurmSettings
from introfactor.config.section import AbsolutePath, Section

ZERO_BUCKET = {"cpu": 2**24, "cuda": 2**26}
"""Numbers that ZeRO sends at once. DeepSpeed's own default takes 4 GB, whatever the model's size."""


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "introfactor"


class TrainSettings(Section):
    steps: PositiveInt | None = None
    """The run's length in steps. When given, it wins over every other length."""
    epochs: PositiveFloat | None = None
    """The run's length in passes over the training data."""
    batch_size: PositiveInt
    """The global batch: sequences, or queries (a triple is two)."""
    micro_batch_size: PositiveInt | None = None
    """How much of the batch a rank computes at a time. It only saves memory."""
    learning_rate: PositiveFloat
    """The optimiser's peak rate."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware has it and the model is large enough to gain."""
    compile: bool | None = None
    """Use torch.compile (and, for `kg`, CUDA graphs). Unset: on GPUs only."""
    log_every: PositiveInt = 10
    """Steps between lines of metrics.jsonl."""
    eval_every: PositiveInt | None = None
    """Steps between validations; the last step has one too. Unset: a twentieth of the run, and at least 100."""
    patience: PositiveInt | None = None
    """Stop after this many validations in a row without a new best."""
    checkpoint_every: PositiveInt = 1000
    """Steps between checkpoints. A stop saves too, and so does each validation, before it starts."""
    keep_last: PositiveInt = 2
    """How many of the newest checkpoints to keep, besides the best."""
    keep_steps: tuple[PositiveInt, ...] = ()
    """Steps that are saved and never deleted."""
    profile_step: PositiveInt | None = None
    """Write a profiler trace of this step into the run folder."""


class RunSettings(Section):
    run_dir: AbsolutePath
    """Where the run lives. Unset: runs/NAME, after the recipe or the config file."""
    seed: NonNegativeInt = 0
    """Decides the initial weights, the batches and the negatives, on every layout alike."""
    cache_dir: AbsolutePath = Field(default_factory=default_cache_dir)
    """The one place for downloads, prepared arrays and spill. Unset: the XDG cache."""
    launch: LaunchSettings = LaunchSettings()
    slurm: SlurmSettings = SlurmSettings()
    deepspeed: dict[str, Any] = Field(default_factory=dict)
    """Further options for the DeepSpeed engine. One that contradicts a setting is refused."""

    @field_validator("deepspeed")
    @classmethod
    def _type_options(cls, options: Any) -> Any:
        """Settings arrive as text and take their field's type, but these options have no fields."""
        if isinstance(options, dict):
            return {key: cls._type_options(value) for key, value in options.items()}
        if isinstance(options, list):
            return [cls._type_options(value) for value in options]
        try:
            return json.loads({"True": "true", "False": "false"}.get(options, options))
        except (TypeError, ValueError):
            return options

    def check_ranks(self, ranks: int) -> None:
        """Raise a UserError if the run cannot be laid out on this many ranks."""
