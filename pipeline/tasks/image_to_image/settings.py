"""The `model` section of each image-to-image model."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import RESNET_18, BelowOne, Fixed, ModelSettings, Share

LEAST_SIDE = 32


class Pix2Pix(ModelSettings):
    width: Fixed[PositiveInt] = 64
    """Channels at the first level."""
    levels: Fixed[Annotated[int, Field(ge=2, le=12)]] = 8
    """How often the U-Net halves the image."""
    normalize: Fixed[bool] = True
    """Use instance normalisation."""
    dropout: Fixed[BelowOne] = 0.5
    """In the decoder."""
    discriminator: Fixed[Literal["patch", "dense"]] = "patch"
    """`patch` or `dense`."""
    reconstruction: Fixed[Literal["l1", "l2"]] = "l1"
    """`l1` or `l2`."""
    reconstruction_weight: Fixed[NonNegativeFloat] = 100
    """Beside the adversarial loss."""
    optimizer_names = ("generator", "discriminator")
    implementation = "pix2pix:Pix2Pix"
    tuned = ("generator", "discriminator", "model.reconstruction_weight=log:10:300")

    def size_problem(self, height: int, width: int) -> str | None:
        if height % 2**self.levels or width % 2**self.levels:
            return f"model.levels={self.levels} needs sides that are multiples of {2**self.levels}"
        if self.discriminator == "patch" and min(height, width) < 32:
            return "the patch discriminator needs sides of at least 32"
        return None


class Sharp(ModelSettings):
    backbone: Fixed[str] = RESNET_18
    """The ResNet that its losses use."""
    width: Fixed[PositiveInt] = 32
    """Channels at the first level."""
    levels: Fixed[Annotated[int, Field(ge=2, le=7)]] = 4
    """How often the U-Net halves the image."""
    blocks: Fixed[Annotated[int, Field(ge=1, le=8)]] = 1
    """Multiplies the residual blocks at each level."""
    window: Fixed[Annotated[int, Field(ge=LEAST_SIDE)] | None] = 128
    """The side of the crop that a step sees, or `null` for all."""
    pixel_weight: Fixed[NonNegativeFloat] = 1
    """Raise it for truer, softer images."""
    feature_weight: Fixed[NonNegativeFloat] = 3
    """Of the perceptual loss."""
    adversarial_weight: Fixed[NonNegativeFloat] = 0.25
    """Raise it for more invented texture."""
    colour_variety: Fixed[Share] = 0
    """Up to 1, for varied colours where the input does not decide them, as with label maps."""
    optimizer_names = ("filters", "generator", "discriminator")
    implementation = "sharp:Sharp"
    tuned = (
        "filters",
        "model.pixel_weight=log:0.3:4",
        "model.feature_weight=log:1:6",
        "model.adversarial_weight=log:0.05:0.5",
    )

    def size_problem(self, height: int, width: int) -> str | None:
        multiple = 2**self.levels
        if min(height, width) < LEAST_SIDE:
            return f"a backbone needs sides of at least {LEAST_SIDE}"
        if height % multiple or width % multiple:
            return f"model.levels={self.levels} needs sides that are multiples of {multiple}"
        if self.window and self.window % multiple and self.window < max(height, width):
            return f"model.levels={self.levels} needs a model.window that is a multiple of {multiple}"
        return None
