"""The base of every group of settings."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

# Absolute from the start, so that a job that runs later, in another folder, means the same file.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """Refuses unknown keys. The docstring under a field is its line in docs/configuration.md."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )
