"""From `data.path` to the files of each split."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from introfactor.console import say
from introfactor.data import datasets, demos
from introfactor.data.files import kind_of
from introfactor.errors import UserError, did_you_mean

Splits = dict[str, list[Path]]

TRIPLE_KINDS = (".tsv", ".txt", ".csv", ".parquet", ".nt")
TEXT_KINDS = (".txt", ".md", ".jsonl", ".ndjson", ".json", ".parquet", ".idx")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT = "|".join(_SPLIT_WORDS)
# train, wikidata5m_transductive_train, wiki.train, train-00000-of-00008, c4-train.00000, train_text_document
_SPLIT_NAME = re.compile(rf"(.*[-_. ])?({_SPLIT})(?:[-_.]?\d+(?:-of-.*)?|[-_](?:set|data|triples|text_document))?")
_HIDDEN = (".", "__MACOSX")
_NOT_DATA = ("readme", "license", "dataset_info", "dataset_infos")
_OTHER_FORMATS = re.compile(r"\.(7z|arrow|bz2|docx|jsonl?|nq|owl|pdf|rdf|tar|tgz|ttl|xlsx?|xml|xz|zip|zst)")
# Two files that mark a folder as a run, prepared data or an export.
_WRITTEN_HERE = (
    ("run.json", "config.yaml"),
    ("graph.json", "valid.npy"),
    ("corpus.json", "valid.npy"),
    ("model.json", "embeddings.safetensors"),
    ("config.json", "modeling_introfactor.py"),
)


def is_prepared(path: Path, manifest: str) -> bool:
    """A user's own folder may well hold a corpus.json or a graph.json."""
    return (path / manifest).exists() and any((path / f"{split}.npy").exists() for split in ("valid", "test"))


def locate(source: str, cache_dir: Path) -> Path:
    """The absolute path that `source` means, once any data set is downloaded and any demo is written."""
    if source.startswith(demos.PREFIX):
        return demos.write(source, cache_dir)
    path = Path(source).expanduser().absolute()
    if path.exists():
        return path
    if (index := Path(f"{path}.idx")).exists():  # Megatron names a pair of files by their prefix.
        return index
    if name := datasets.named(source):
        return datasets.download(name, cache_dir)
    if "/" in source or path.suffix:
        raise UserError(f"data.path: {path} does not exist. Give the path of a file or a folder.")
    raise UserError(
        f"data.path: {source} is not a file or folder in {Path.cwd()}, nor a data set's name. "
        + did_you_mean(source, [*datasets.DATASETS, *demos.NAMES])
    )


def split_files(path: Path, kinds: tuple[str, ...], besides: Path | None = None) -> tuple[Splits, list[Path]]:
    """Each split's files, and the files left out. Without a training file, all that has no split is training data."""
    if not path.is_dir():
        if _OTHER_FORMATS.fullmatch(kind_of(path)) and kind_of(path) not in kinds:
            raise UserError(f"{path}: {kind_of(path)} is not read. Unpack or convert it to one of {' '.join(kinds)}.")
        return {"train": [path]}, []
    splits: Splits = {}
    unread = []
    for file in sorted(_files_under(path)):
        if file.name.lower().split(".")[0] in _NOT_DATA or file == besides:
            continue
        if kind_of(file) in kinds:
            splits.setdefault(_split_of(file.relative_to(path))[1], []).append(file)
        elif not (file.suffix == ".bin" and ".idx" in kinds and file.with_suffix(".idx").exists()):
            unread.append(file)
    if kinds == TEXT_KINDS:
        _return_lookalikes(splits, path)
    others = splits.pop("", [])
    if "train" not in splits and others:
        splits["train"], others = others, []
    rivals = [file for file in others if kind_of(file) in map(kind_of, splits["train"])]
    if kinds == TEXT_KINDS and rivals:
        raise UserError(
            f"{splits['train'][0]} is named as the training split, so {rivals[0]} would not be read. "
            "Rename the first, or move the second out of the folder or into a subfolder train."
        )
    if "train" not in splits:
        raise UserError(f"{path} holds no training file. Add one such as train.txt; these are read: {' '.join(kinds)}.")
    return splits, others + unread


def _return_lookalikes(splits: Splits, folder: Path) -> None:
    """A document such as web-dev.md names a held-out split only beside web-train.md or web.md."""
    stems = {_split_of(file.relative_to(folder))[0].rstrip("-_. ") for file in splits.get("train", [])}
    stems |= {str(file.relative_to(folder).with_name(file.name.lower().split(".")[0])) for file in splits.get("", [])}
    for split in {"valid", "test"} & splits.keys():
        for file in list(splits[split]):
            before = _split_of(file.relative_to(folder))[0]
            if before.endswith(tuple("-_. ")) and before != "." and before.rstrip("-_. ") not in stems:
                splits[split].remove(file)
                splits[""] = sorted([*splits.get("", []), file])
        if not splits[split]:
            del splits[split]


def _files_under(folder: Path) -> Iterator[Path]:
    """Through links too, but not what is hidden, nor the runs and exports that lie among the data."""

    def pass_over(error: OSError) -> None:
        say(f"Not read: {error.filename}: {error.strerror}")

    root, seen = folder.resolve(), set()
    for parent, folders, names in os.walk(folder, onerror=pass_over, followlinks=True):
        here, real = Path(parent), Path(parent).resolve()
        # A folder counts once, and under its own name if it lies in `folder`, since names decide the splits.
        is_alias = real in seen or (real.is_relative_to(root) and real.relative_to(root) != here.relative_to(folder))
        is_ours = here != folder and any(set(marks) <= set(names) for marks in _WRITTEN_HERE)
        if is_alias or is_ours:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
        yield from (here / name for name in names if not name.startswith(_HIDDEN))


def refuse_several_graphs(folder: Path, files: list[Path]) -> None:
    """Two graphs in one folder, such as Wikidata5M's two, would put one's test triples into the other's training."""
    graphs = {_split_of(file.relative_to(folder))[0]: file for file in files}
    if len(graphs) > 1:
        first, second, *_ = graphs.values()
        raise UserError(f"{first} and {second} seem to be of different graphs. Give a folder that holds only one.")


def _split_of(relative: Path) -> tuple[str, str]:
    """What stands before the split's name in a path, and that split; or two empty strings."""
    for depth, folder in enumerate(relative.parts[:-1]):
        if folder.lower() in _SPLIT_WORDS:
            return str(Path(*relative.parts[:depth])), _SPLIT_WORDS[folder.lower()]
    match = _SPLIT_NAME.fullmatch(Path(relative.name.lower().removesuffix(".gz")).stem)
    return (str(relative.parent / (match[1] or "")), _SPLIT_WORDS[match[2]]) if match else ("", "")
