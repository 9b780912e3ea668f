"""The one training loop, on the DeepSpeed engine."""

from introfactor.training.loop import train

__all__ = ["train"]
