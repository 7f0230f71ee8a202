"""The `evaluate` section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from configs.sections.base import DINOV2_SMALL, Free, Section, Selecting

Views = Literal["none", "mirror", "mirror_and_shift"]


class Evaluate(Section):
    batch_per_replica: Free[PositiveInt] = 16
    closing_test: Selecting[bool] = False
    test_time_augmentation: Selecting[Views] = "none"
    kid: Selecting[bool] = False
    kid_backbone: Selecting[str] = DINOV2_SMALL
    kid_examples: Selecting[Annotated[int, Field(ge=2, le=50_000)]] = 1000
