"""Settings for node features, and for running a ReFactor GNN on a graph that it has not seen."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from introfactor.config.section import AbsolutePath, Section


class FeatureSettings(Section):
    path: AbsolutePath | None = None
    """Vectors by entity label, as Parquet or .npz. The node states start from them."""
    text: AbsolutePath | None = None
    """A table of entity labels and their text. The node states start from the encoded text."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The frozen Hugging Face model that encodes the text: a name or a folder."""
    max_tokens: PositiveInt = 128
    """How much of an entity's text the encoder reads."""
    scale: PositiveFloat = 0.1
    """The root mean square that the features have in the starting states."""
    noise: NonNegativeFloat = 0.03
    """The standard deviation of the noise added to the features, which tells entities with equal features apart."""

    @field_validator("encoder")
    @classmethod
    def _pin_folder(cls, encoder: str) -> str:
        folder = Path(encoder).expanduser()
        return str(folder.absolute()) if folder.is_dir() else encoder

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path and self.text:
            raise ValueError("set features.path or features.text, not both")
        return self


class InferenceSettings(Section):
    rounds: PositiveInt = 32
    """The most rounds of message passing from fresh states. With `model.layers`, validation chooses how many."""
    restarts: PositiveInt | None = None
    """The scores are averaged over this many random starts. Unset: from 16 on a small graph to 1 on a large one."""
    negatives: Literal["all"] | PositiveInt | None = None
    """A round's candidates: all entities, or a sample for each batch of edges. Unset: by the graph's size."""
