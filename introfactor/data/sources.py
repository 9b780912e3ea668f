"""From `data.path` to the files of each split."""

import re
from pathlib import Path

from introfactor.data import datasets, demos
from introfactor.data.files import kind_of
from introfactor.errors import UserError, did_you_mean

TRIPLE_KINDS = (".tsv", ".txt", ".csv", ".parquet", ".nt")
TEXT_KINDS = (".txt", ".md", ".jsonl", ".ndjson", ".json", ".parquet", ".idx")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT = "|".join(_SPLIT_WORDS)
# train, wikidata5m_transductive_train, wiki.train, train-00000-of-00008, c4-train.00000, train_text_document
_SPLIT_NAME = re.compile(rf"(?:.*[-_. ])?({_SPLIT})(?:[-_.]?\d.*|[-_](?:set|data|triples|text_document))?")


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


def split_files(path: Path, kinds: tuple[str, ...]) -> tuple[dict[str, list[Path]], list[Path]]:
    """Each split's files, and the files left out. Without a training file, all that has no split is training data."""
    if not path.is_dir():
        return {"train": [path]}, []
    found: dict[str | None, list[Path]] = {}
    for file in sorted(path.rglob("*")):
        relative = file.relative_to(path)
        hidden = any(part.startswith((".", "__MACOSX")) for part in relative.parts)
        about_the_data = file.name.lower().split(".")[0] in ("readme", "license", "dataset_info", "dataset_infos")
        if kind_of(file) in kinds and not hidden and not about_the_data and not file.is_dir():
            found.setdefault(_split_of(relative), []).append(file)
    others = found.pop(None, [])
    splits = {str(split): files for split, files in found.items()}
    if "train" not in splits and others:
        splits["train"], others = others, []
    if "train" not in splits:
        raise UserError(f"{path} holds no training file. Add one such as train.txt; these are read: {' '.join(kinds)}.")
    return splits, others


def _split_of(relative: Path) -> str | None:
    for folder in relative.parts[:-1]:
        if folder.lower() in _SPLIT_WORDS:
            return _SPLIT_WORDS[folder.lower()]
    match = _SPLIT_NAME.fullmatch(Path(relative.name.lower().removesuffix(".gz")).stem)
    return _SPLIT_WORDS[match[1]] if match else None
