"""The `model` section of each classifier."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import BelowOne, Fixed, ModelSettings, OnBackbone, Share


class ConvNet(ModelSettings):
    widths: Fixed[Annotated[tuple[PositiveInt, ...], Field(min_length=3, max_length=3)]] = (32, 128, 256)
    """Of its three stages."""
    dense_widths: Fixed[tuple[PositiveInt, ...]] = (1000, 128)
    """Of the layers after them."""

    implementation = "convnet:ConvNet"

    def size_problem(self, height: int, width: int) -> str | None:
        return "two poolings need sides of at least 4" if min(height, width) < 4 else None


class FastConvNet(ModelSettings):
    widths: Fixed[Annotated[tuple[PositiveInt, ...], Field(min_length=1)]] = (32, 128, 128)
    """Of its blocks."""
    label_smoothing: Fixed[BelowOne] = 0.2
    """In the loss."""
    optimizer_names = ("filters", "biases", "head")
    implementation = "fast_convnet:FastConvNet"
    tuned = ("filters", "head", "model.label_smoothing=float:0:0.4", "augment.shift_pixels=int:0:6")

    def size_problem(self, height: int, width: int) -> str | None:
        least = 2 ** len(self.widths) + 1
        return f"{len(self.widths)} blocks need sides of at least {least}" if min(height, width) < least else None


class LinearProbe(OnBackbone):
    penalties: Fixed[Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=8)]] = (0.2, 0.04, 0.008)
    """The L2 penalties to try."""
    four_blocks: Fixed[bool] = True
    """Also try features from four depths. They take 24 kB an image, against 3."""
    folds: Fixed[Literal[0, 2, 3, 4, 5, 6, 7, 8, 9, 10]] = 5
    """For cross-validation. With 0, a val is split off."""
    familiar_examples: Fixed[Annotated[int, Field(ge=0, le=16_384)]] = 2048
    """How many images `unfamiliar` compares with. 0 removes that output."""

    has_frozen_features, summarizes_images = True, True

    @property
    def fold_count(self) -> int:
        return self.folds


class Photos(LinearProbe):
    class_balance: Fixed[Share] = 1
    """How far to make up for rare classes, from 0 to 1."""

    implementation = "photos:Photos"
    tuned = (
        "main",
        "model.class_balance=float:0:1",
        "model.penalties=choice:[5,1,0.2],[0.2,0.04,0.008],[0.008,0.0016,0.0003]",
    )


class PhotosFinetune(OnBackbone):
    class_balance: Fixed[Share] = 1
    """How far to make up for rare classes, from 0 to 1."""
    frozen_share: Fixed[BelowOne] = 0
    """The share of the backbone's first blocks that do not learn."""
    train_batch_norm: Fixed[bool] = False
    """Update a ResNet's batch statistics."""
    optimizer_names = ("backbone", "head")
    implementation = "photos_finetune:PhotosFinetune"
    tuned = ("backbone", "head", "model.frozen_share=float:0:0.75", "augment.crop_area=float:0.2:1")
