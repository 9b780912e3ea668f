"""Which settings may differ when a run resumes."""

from fnmatch import fnmatchcase
from typing import Any

from introfactor.config import Config

MAY_CHANGE = (
    "run_dir",
    "cache_dir",
    # The data's fingerprint is compared instead of the next five.
    "features.path",
    "features.text",
    "features.encoder",
    "data.path",
    "data.tokenizer",
    "inference.restarts",
    "launch.*",
    "slurm.*",
    "parallel.*",
    "cache.*",
    "deepspeed.*",
    "train.steps",
    "train.epochs",
    "train.tokens",
    "train.patience",
    "train.micro_batch_size",
    "train.activation_checkpointing",
    "train.precision",
    "train.compile",
    "train.log_every",
    "train.eval_every",
    "train.checkpoint_every",
    "train.keep_last",
    "train.keep_steps",
    "train.profile_step",
)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def forbidden_changes(stored: Config, given: Config) -> list[str]:
    if stored.task != given.task:
        return [f"task was {stored.task}, now {given.task}"]
    before, after = (flatten(config.model_dump(mode="json")) for config in (stored, given))
    return [
        f"{key} was {before.get(key)}, now {after.get(key)}"
        for key in before | after
        if before.get(key) != after.get(key) and not any(fnmatchcase(key, pattern) for pattern in MAY_CHANGE)
    ]
