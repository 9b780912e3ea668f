"""The learning rate, as a function of the step."""

import math

from introfactor.config.lm import LMTrain


def learning_rate(train: LMTrain, step: int, steps: int) -> float:
    """The rate of step `step` (from 1) of `steps`."""
    if step <= train.warmup_steps:
        return train.learning_rate * step / train.warmup_steps
    if train.schedule == "cosine":
        remaining = (1 + math.cos(math.pi * (step - train.warmup_steps) / (steps - train.warmup_steps))) / 2
    elif train.schedule == "wsd" and train.decay_fraction:
        remaining = min(1, (steps - step) / (train.decay_fraction * steps))
    else:
        remaining = 1
    return train.learning_rate * (train.final_rate_ratio + (1 - train.final_rate_ratio) * remaining)
