"""A run folder: its lock, metrics and checkpoints."""

from introfactor.runs.folder import Progress, Run

__all__ = ["Progress", "Run"]
