"""The `model` sections of the detectors."""

from typing import Annotated, Literal

from pydantic import Field

from configs.sections.base import BelowOne, Fixed, OnTiles


class BoxHead(OnTiles):
    width: Fixed[Annotated[int, Field(ge=8, multiple_of=8)]] = 64
    dropout: Fixed[BelowOne] = 0.3
    max_boxes: Fixed[Annotated[int, Field(ge=1, le=6400)] | None] = None


class Detection(BoxHead):
    window: Fixed[Annotated[float, Field(gt=0, le=1)]] = 0.75
    flips: Fixed[Literal["none", "horizontal", "both"]] = "horizontal"
    optimizer_names = ("filters", "head")
    implementation, has_frozen_features = "detection:Detection", True
    tuned = ("filters", "model.dropout=float:0:0.5", "model.window=float:0.5:1")


class DetectionFinetune(BoxHead):
    frozen_share: Fixed[BelowOne] = 0
    train_batch_norm: Fixed[bool] = False
    optimizer_names = ("backbone", "filters", "head")
    implementation = "detection:DetectionFinetune"
    tuned = ("backbone", "filters", "model.frozen_share=float:0:0.75")
