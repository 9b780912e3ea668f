"""Data that needs no download, written into the cache and then read as any user's file is."""

import platform
import re
from pathlib import Path

from introfactor.data.storage import cached
from introfactor.errors import UserError

PREFIX = "demo:"
NAMES = ("demo:genealogy", "demo:python-docs")
_DEFAULT_PEOPLE, _FEWEST_PEOPLE = 1000, 32


def write(source: str, cache_dir: Path) -> Path:
    """The folder that holds the demo."""
    root = cache_dir.absolute() / "demos"
    if source == "demo:python-docs":
        return cached(root / f"python-docs-{platform.python_version()}", _write_python_docs)
    match = re.fullmatch(r"demo:genealogy(?::([0-9]{1,9}))?", source)
    if not match or (people := int(match[1] or _DEFAULT_PEOPLE)) < _FEWEST_PEOPLE:
        raise UserError(
            f"data.path: {source} is not a demo. Choose demo:python-docs, demo:genealogy, "
            f"or demo:genealogy:N for N people, at least {_FEWEST_PEOPLE}."
        )
    from introfactor.data.genealogy import write_genealogy

    return cached(root / f"genealogy-{people}", lambda folder: write_genealogy(folder / "genealogy.parquet", people))


def _write_python_docs(folder: Path) -> None:
    from pydoc_data.topics import topics

    # Some topics hold the whole of others, which would put held-out text into training.
    paragraphs = dict.fromkeys(part for name in sorted(topics) for part in topics[name].strip().split("\n\n"))
    (folder / "python-docs.txt").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
