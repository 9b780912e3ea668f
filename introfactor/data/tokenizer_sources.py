"""From `data.tokenizer` to a built-in name or a tokenizer.json on disk."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from introfactor.console import say
from introfactor.data.storage import cached
from introfactor.errors import UserError

BUILT_IN = ("bytes", "characters")
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"


def tokenizer_files(tokenizer: Path) -> list[Path]:
    """The file, and the one beside it that names its end-of-text token, if that exists."""
    if not tokenizer.is_file():
        raise UserError(f"{tokenizer} does not exist. Give a Hugging Face {TOKENIZER}.")
    return [path for path in (tokenizer, tokenizer.with_name(TOKENIZER_CONFIG)) if path.is_file()]


def locate_tokenizer(source: str, cache_dir: Path) -> str | Path:
    """A name from BUILT_IN, or the absolute path of the file, which is downloaded the first time."""
    if source in BUILT_IN:
        return source
    path = Path(source).expanduser().absolute()
    if path.exists() or path.suffix == ".json" or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        return tokenizer_files(path / TOKENIZER if path.is_dir() else path)[0]

    def fetch(folder: Path) -> None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        say(f"Downloading the tokenizer {source}")
        try:
            shutil.copyfile(hf_hub_download(source, TOKENIZER, cache_dir=folder / "hub"), folder / TOKENIZER)
            with suppress(EntryNotFoundError):
                config = hf_hub_download(source, TOKENIZER_CONFIG, cache_dir=folder / "hub")
                shutil.copyfile(config, folder / TOKENIZER_CONFIG)
        except Exception as error:  # The hub's errors share no base with those of its HTTP client.
            raise UserError(
                f"data.tokenizer: {source} is not a file, and no {TOKENIZER} of that name could be downloaded "
                f"({str(error).strip().splitlines()[0]}). Give bytes, characters, a Hugging Face name or a file."
            ) from None
        shutil.rmtree(folder / "hub")

    return cached(cache_dir.absolute() / "tokenizers" / source.replace("/", "--"), fetch) / TOKENIZER
