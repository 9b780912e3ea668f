"""Writes that survive a kill or a power cut, whole or not at all."""

import os
from pathlib import Path


def flush(path: Path) -> None:
    """Put a file's contents, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str, flushed: bool = True) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    if flushed:
        flush(draft)
    draft.replace(path)
    if flushed:
        flush(path.parent)
