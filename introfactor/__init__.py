"""Distributed training for introspective-attention language models and ReFactor GNNs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from introfactor.layers.introspective_attention import IntrospectiveAttention
    from introfactor.layers.refactor_conv import ReFactorConv
    from introfactor.tasks.trained import load

__all__ = ["IntrospectiveAttention", "ReFactorConv", "load"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "IntrospectiveAttention": "layers.introspective_attention",
    "ReFactorConv": "layers.refactor_conv",
    "load": "tasks.trained",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'introfactor' has no attribute {name!r}")
    return getattr(import_module(f"introfactor.{_HOMES[name]}"), name)
