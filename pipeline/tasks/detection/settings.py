"""The `model` sections of the detectors."""

from typing import Annotated, Literal

from pydantic import Field

from configs.sections.base import BelowOne, Fixed, OnTiles


class BoxHead(OnTiles):
    width: Fixed[Annotated[int, Field(ge=8, multiple_of=8)]] = 64
    """The head's channels."""
    dropout: Fixed[BelowOne] = 0.3
    """Of the backbone's channels."""
    max_boxes: Fixed[Annotated[int, Field(ge=1, le=6400)] | None] = None
    """Rows of each output. Unset, 100 or twice the most in any image."""


class Detection(BoxHead):
    window: Fixed[Annotated[float, Field(gt=0, le=1)]] = 0.75
    """The share of each side that a step sees."""
    flips: Fixed[Literal["none", "horizontal", "both"]] = "horizontal"
    """Mirroring in training: `none`, `horizontal` or `both`."""
    optimizer_names = ("filters", "head")
    implementation, has_frozen_features = "detection:Detection", True
    tuned = ("filters", "model.dropout=float:0:0.5", "model.window=float:0.5:1")


class DetectionFinetune(BoxHead):
    frozen_share: Fixed[BelowOne] = 0
    """The share of the backbone's first blocks that do not learn."""
    train_batch_norm: Fixed[bool] = False
    """Update a ResNet's batch statistics."""
    optimizer_names = ("backbone", "filters", "head")
    implementation = "detection:DetectionFinetune"
    tuned = ("backbone", "filters", "model.frozen_share=float:0:0.75")
