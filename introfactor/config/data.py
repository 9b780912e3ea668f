"""Settings that say which data to read, and how."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from introfactor.config.section import AbsolutePath, Fraction, Section


class DataSettings(Section):
    path: str
    """A file, a folder with train/valid/test, or a data set's name."""
    seed: NonNegativeInt = 0
    """The split's own seed."""
    encoding: str = "utf-8"
    """The text encoding of the files."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not a text encoding; try utf-8, utf-16, cp1252 or latin-1") from None
        return name


class TripleColumns(Section):
    head: str
    """The column of the heads: its name, or its position from 1."""
    relation: str
    """The column of the relations."""
    tail: str
    """The column of the tails."""
    head_type: str | None = None
    """The column of the heads' types. An entity is then labelled TYPE::ID."""
    tail_type: str | None = None
    """The column of the tails' types."""

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, columns: Any) -> Any:
        columns = columns.split(",") if isinstance(columns, str) else columns
        if not isinstance(columns, list | tuple):
            return columns
        if len(columns) not in (3, 5):
            raise ValueError("list three columns, head, relation and tail, or five with head_type and tail_type")
        return dict(zip(cls.model_fields, map(str, columns), strict=False))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.head_type is None) != (self.tail_type is None):
            raise ValueError("name both head_type and tail_type, or neither")
        if len({self.head, self.relation, self.tail}) < 3:
            raise ValueError("head, relation and tail must be three different columns")
        return self


class EntityColumns(Section):
    id: str
    """The column of `data.entities` with the labels that the triples use: its name, or its position from 1."""
    name: str
    """The column of the display names."""
    type: str | None = None
    """The column of the types, where the triples have types."""


class GraphData(DataSettings):
    columns: TripleColumns | None = None
    """Which columns hold the triple, such as [drug, effect, disease]. Unset: by the header, else in that order."""
    delimiter: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None
    """The character between fields. Unset: a tab, semicolon, bar, comma or space, whichever fits the first rows."""
    entities: AbsolutePath | None = None
    """A table of the entities' display names."""
    entity_columns: EntityColumns | None = None
    """Which columns of `entities` to read. Unset: by the header, else id, type (if the triples have types), name."""
    valid_fraction: Fraction | None = None
    """The part of the triples to hold out where no validation file is given. Unset: 5%, at most 20,000."""
    test_fraction: Fraction | None = None
    """The part to hold out for testing where only training triples are given. Unset: 5%, at most 20,000."""
    target_relations: tuple[str, ...] = ()
    """Hold out only triples of these relations."""

    @field_validator("target_relations", mode="before")
    @classmethod
    def _one_relation(cls, relations: Any) -> Any:
        return [relations] if isinstance(relations, str) else relations or []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.valid_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise ValueError("valid_fraction and test_fraction leave nothing to train on; make their sum less than 1")
        return self


class TextData(DataSettings):
    tokenizer: str = "bytes"
    """`bytes`, `characters`, or a Hugging Face tokenizer's name or file."""
    end_of_text: str | None = None
    """The token that ends a document. Unset: the tokenizer's own."""
    text_field: str = "text"
    """The field of JSON Lines, or the column of Parquet, that holds a document."""
    valid_fraction: Fraction | None = None
    """The last part of the tokens, held out where no validation file is given. Unset: a tenth, at most 10 million."""
    vocab_size: PositiveInt | None = None
    """For Megatron's .bin/.idx files whose tokenizer is not at hand: the number of token ids."""
