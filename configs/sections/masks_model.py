"""The `model` sections of the masks models."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from configs.sections.base import DINOV2_SMALL, BelowOne, Fixed, ModelSettings, Share


class MaskDecoding(ModelSettings):
    backbone: Fixed[str] = DINOV2_SMALL
    width: Fixed[Annotated[int, Field(ge=2)]] = 32
    dropout: Fixed[BelowOne] = 0.1
    class_balance: Fixed[Share] = 0.25
    overlap_weight: Fixed[NonNegativeFloat] = 1
    kind = "masks"


class Masks(MaskDecoding):
    window: Fixed[Annotated[float, Field(gt=0, le=1)]] = 0.5
    optimizer_names = ("filters", "head")


class MasksFinetune(MaskDecoding):
    frozen_share: Fixed[BelowOne] = 0
    train_batch_norm: Fixed[bool] = False
    optimizer_names = ("backbone", "filters", "head")
