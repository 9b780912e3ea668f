"""Finds the files that the settings mean, and prepares them unless the cache has them already."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from introfactor.config.common import default_cache_dir
from introfactor.console import say
from introfactor.data import corpus, demos, graph
from introfactor.data.corpus import Corpus
from introfactor.data.files import check_regular, kind_of
from introfactor.data.graph import Graph
from introfactor.data.sources import TEXT_KINDS, TRIPLE_KINDS, is_prepared, locate, refuse_several_graphs, split_files
from introfactor.data.storage import cached, digest
from introfactor.data.tokenizer_sources import locate_tokenizer, tokenizer_files
from introfactor.errors import UserError

if TYPE_CHECKING:
    from introfactor.config.data import DataSettings, GraphData, TextData

Data = TypeVar("Data", bound="DataSettings")
Prepared = TypeVar("Prepared", Graph, Corpus)

# Part of every cache key. Raise it when the same files and settings would be prepared differently.
_REVISION = 1


def prepare_graph(
    data: GraphData, cache_dir: Path, relations: list[str] | None = None, most_bytes: float = math.inf
) -> Graph:
    """With `relations`, those of a trained run, ids follow that list and nothing is held out but what is given so.

    Files of more than `most_bytes` are refused unless they are prepared already.
    """
    path = locate(data.path, cache_dir)
    if is_prepared(path, graph.MANIFEST):
        prepared = Graph(path)
        if relations in (None, prepared.relation_labels):
            return _report(prepared, data.path)
        raise UserError(f"{path} was prepared with other relations than the run's. Give the files of its triples.")
    files, others = split_files(path, TRIPLE_KINDS, data.entities)
    refuse_several_graphs(path, files["train"])
    _list_left_out(others, TRIPLE_KINDS)

    def build(folder: Path) -> None:
        from introfactor.data.graph_builder import build_graph

        build_graph(folder, files, data, relations)

    settings = [data.model_dump(mode="json", exclude={"path"}), relations]
    key = _key(settings, files, [data.entities] if data.entities else [], cache_dir)
    return _prepare(Graph, cache_dir.absolute() / "graphs" / key, build, data.path, _size(files) > most_bytes)


def prepare_corpus(
    data: TextData, cache_dir: Path, tokenizer_file: Path | None = None, most_bytes: float = math.inf
) -> Corpus:
    """`tokenizer_file` overrides `data.tokenizer`. With `data.valid_fraction` 1, all of the text is held out."""
    path = locate(data.path, cache_dir)
    if is_prepared(path, corpus.MANIFEST):
        prepared = Corpus(path)
        own = prepared.tokenizer_file
        if tokenizer_file and own and digest(None, [own]) != digest(None, [tokenizer_file]):
            raise UserError(f"{path} was prepared with another tokenizer than the run's. Give the files of its text.")
        return _report(prepared, data.path)
    if kind_of(path) == ".bin":
        path = path.with_suffix(".idx")
    files, others = split_files(path, TEXT_KINDS)
    _list_left_out(others, TEXT_KINDS)
    tokenizer = tokenizer_file or locate_tokenizer(data.tokenizer, cache_dir)

    def build(folder: Path) -> None:
        from introfactor.data.corpus_builder import build_corpus

        build_corpus(folder, files, data, tokenizer)

    settings = [
        data.model_dump(mode="json", exclude={"path", "tokenizer", "seed"}),
        tokenizer if isinstance(tokenizer, str) else digest(None, tokenizer_files(tokenizer)),
    ]
    token_files = [file.with_suffix(".bin") for split in files.values() for file in split if kind_of(file) == ".idx"]
    key = _key(settings, files, token_files, cache_dir)
    return _prepare(
        Corpus, cache_dir.absolute() / "corpora" / key, build, data.path, _size(files, token_files) > most_bytes
    )


def pin_source(data: Data, cache_dir: Path) -> Data:
    """Download now, and return settings that mean the same without internet access and in any working directory."""
    path = locate(data.path, cache_dir)
    pinned = {} if data.path.startswith(demos.PREFIX) else {"path": str(path)}
    if tokenizer := getattr(data, "tokenizer", None):
        pinned["tokenizer"] = str(locate_tokenizer(tokenizer, cache_dir))
    if entities := getattr(data, "entities", None):
        _stamp(entities, cache_dir)
    if not any(is_prepared(path, manifest) for manifest in (graph.MANIFEST, corpus.MANIFEST)):
        split_files(path, TEXT_KINDS if tokenizer else TRIPLE_KINDS)
    return data.model_copy(update=pinned)


def reachable_cache(cache_dir: Path) -> Path:
    """A trained run's cache, or this machine's if the run came from another."""
    return cache_dir if os.access(cache_dir, os.W_OK) else default_cache_dir().expanduser()


def _stamp(path: Path, cache_dir: Path) -> list[str | int]:
    """What tells the cache that a file is the one it has read before."""
    check_regular(path)
    status = path.stat()
    if path.parent.parent in (cache_dir.absolute() / "demos", cache_dir.absolute() / "downloads"):
        # These never change, and a cache that is copied to another machine should still know them.
        return [path.parent.name, path.name, status.st_size]
    # The change time catches a file that was replaced by a copy which kept its size and modification time.
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _key(settings: Any, files: dict[str, list[Path]], more_files: list[Path], cache_dir: Path) -> str:
    groups = {**files, "more": more_files}
    stamps = {name: [_stamp(path, cache_dir) for path in paths] for name, paths in groups.items()}
    return digest([_REVISION, settings, stamps])


def _size(files: dict[str, list[Path]], more_files: Sequence[Path] = ()) -> int:
    return sum(path.stat().st_size for paths in (*files.values(), more_files) for path in paths)


def _list_left_out(files: list[Path], kinds: tuple[str, ...]) -> None:
    for cause, names in (
        ("the name is not that of a split", [path.name for path in files if kind_of(path) in kinds]),
        (f"the format is none of {' '.join(kinds)}", [path.name for path in files if kind_of(path) not in kinds]),
    ):
        if names:
            say(
                f"Not read, because {cause}: {', '.join(names[:5])}"
                + f" and {len(names) - 5:,} more" * (len(names) > 5)
            )


def _prepare(
    kind: type[Prepared], folder: Path, build: Callable[[Path], None], source: str, too_large: bool
) -> Prepared:
    if not folder.is_dir():
        if too_large:
            raise UserError(f"{source} is not prepared yet.")
        say(f"Preparing {source}")
    return _report(kind(cached(folder, build)), source)


def _report(prepared: Prepared, source: str) -> Prepared:
    say("\n  ".join([f"{source}: {prepared.summary()}", *prepared.notes]))
    return prepared
