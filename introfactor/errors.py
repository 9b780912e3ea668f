"""The error that commands print as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can mend. The message names the cause and the mend."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message: the nearest choices, or the first ones if none is near."""
    choices = list(choices)
    if near := difflib.get_close_matches(word, choices, n=3):
        return f"Did you mean {' or '.join(near)}?"
    return f"Choose from: {', '.join(choices[:40])}{', …' if len(choices) > 40 else '.'}"
