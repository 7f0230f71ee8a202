"""The `model` section of the sharp model."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import RESNET_18, Fixed, ModelSettings, Share

LEAST_SIDE = 32


class Sharp(ModelSettings):
    backbone: Fixed[str] = RESNET_18
    width: Fixed[PositiveInt] = 32
    levels: Fixed[Annotated[int, Field(ge=2, le=7)]] = 4
    blocks: Fixed[Annotated[int, Field(ge=1, le=8)]] = 1
    window: Fixed[Annotated[int, Field(ge=LEAST_SIDE)] | None] = 128
    pixel_weight: Fixed[NonNegativeFloat] = 1
    feature_weight: Fixed[NonNegativeFloat] = 3
    adversarial_weight: Fixed[NonNegativeFloat] = 0.25
    colour_variety: Fixed[Share] = 0
    kind = "pairs"
    optimizer_names = ("filters", "generator", "discriminator")

    def size_problem(self, height: int, width: int) -> str | None:
        multiple = 2**self.levels
        if min(height, width) < LEAST_SIDE:
            return f"a backbone needs sides of at least {LEAST_SIDE}"
        if height % multiple or width % multiple:
            return f"model.levels={self.levels} needs sides that are multiples of {multiple}"
        if self.window and self.window % multiple and self.window < max(height, width):
            return f"model.levels={self.levels} needs a model.window that is a multiple of {multiple}"
        return None
