"""Cluster profiles: the settings that belong to a cluster, not to a run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from introfactor.config import Config, parse_config
from introfactor.config.loading import read_yaml
from introfactor.errors import UserError, did_you_mean

_KEYS = ("slurm", "launch", "cache_dir")


def apply_profile(config: Config, name: str | None, overrides: Sequence[str]) -> Config:
    """Lay the profile over `config`, and the overrides over both. With no name, it is `default` if there is one."""
    path = _find(name)
    if path is None:
        return config
    profile = {key: value for key, value in read_yaml(path).items() if value is not None}
    for key in profile:
        if key not in _KEYS:
            raise UserError(f"{path}: {key} does not belong in a cluster profile. {did_you_mean(str(key), _KEYS)}")
    return overlay(config, profile, str(path), overrides)


def overlay(config: Config, settings: dict[str, Any], origin: str, overrides: Sequence[str] = ()) -> Config:
    return parse_config(_merge(config.model_dump(mode="json"), settings), overrides, origin)


def _merge(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: _merge(base.get(key), value) for key, value in top.items()}
    return top


def _find(name: str | None) -> Path | None:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "introfactor" / "clusters"
    profiles = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if name is None:
        return profiles.get("default")
    if Path(name).is_file():
        return Path(name)
    if name not in profiles:
        hint = did_you_mean(name, profiles) if profiles else ""
        raise UserError(f"{name} is neither a file nor a profile in {folder}. {hint}".strip())
    return profiles[name]
