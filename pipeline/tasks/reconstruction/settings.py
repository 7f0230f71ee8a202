"""The autoencoder's `model` section."""

from typing import Annotated

from pydantic import Field, PositiveInt

from configs.sections.base import Fixed, ModelSettings


class Autoencoder(ModelSettings):
    widths: Fixed[tuple[PositiveInt, ...]] = (128, 64, 12)
    """Of the encoder's layers."""
    code_size: Fixed[Annotated[int, Field(ge=2)]] = 2
    """Numbers in the code."""

    implementation = "autoencoder:Autoencoder"

    def size_problem(self, height: int, width: int) -> str | None:
        return "the PCA beside the autoencoder takes at most 32x32 pixels" if height * width > 1024 else None
