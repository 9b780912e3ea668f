"""Settings that say which data to read, and how."""

from pydantic import NonNegativeInt

from introfactor.config.section import Section


class DataSettings(Section):
    path: str
    """A file, a folder with train/valid/test, or a data set's name."""
    seed: NonNegativeInt = 0
    """The split's own seed."""
    encoding: str = "utf-8"
    """The text encoding of the files."""


class GraphData(DataSettings):
    pass


class TextData(DataSettings):
    tokenizer: str = "bytes"
    """`bytes`, `characters`, or a Hugging Face tokenizer's name or file."""
