"""The `model` sections of the masks models."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from configs.sections.base import BelowOne, Fixed, OnTiles, Share


class MaskDecoding(OnTiles):
    width: Fixed[Annotated[int, Field(ge=2)]] = 32
    """The decoder's channels. Raise it for dozens of classes."""
    dropout: Fixed[BelowOne] = 0.1
    """Of the backbone's channels."""
    class_balance: Fixed[Share] = 0.25
    """A class weighs by its share of the pixels to minus this power."""
    overlap_weight: Fixed[NonNegativeFloat] = 1
    """Of soft IoU, beside cross-entropy."""


class Masks(MaskDecoding):
    window: Fixed[Annotated[float, Field(gt=0, le=1)]] = 0.5
    """The share of each side that a step sees."""
    optimizer_names = ("filters", "head")
    implementation, has_frozen_features = "masks:Masks", True
    tuned = (
        "filters",
        "model.dropout=float:0:0.3",
        "model.class_balance=float:0:0.75",
        "model.overlap_weight=log:0.25:4",
    )


class MasksFinetune(MaskDecoding):
    frozen_share: Fixed[BelowOne] = 0
    """The share of the backbone's first blocks that do not learn."""
    train_batch_norm: Fixed[bool] = False
    """Update a ResNet's batch statistics."""
    optimizer_names = ("backbone", "filters", "head")
    implementation = "masks:MasksFinetune"
    tuned = ("backbone", "filters", "model.frozen_share=float:0:0.75", "model.class_balance=float:0:0.75")
