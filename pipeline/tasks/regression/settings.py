"""The `model` sections of regression."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import Fixed, ModelSettings
from pipeline.tasks.classification.settings import LinearProbe


class Ridge(LinearProbe):
    penalties: Fixed[Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=8)]] = (5, 1, 0.2, 0.04)
    """The L2 penalties to try."""

    implementation = "regression:Ridge"
    tuned = ("main", "model.penalties=choice:[125,25,5,1],[5,1,0.2,0.04],[0.2,0.04,0.008,0.0016]")


class TimesTable(ModelSettings):
    width: Fixed[PositiveInt] = 7
    """Of its hidden layer."""

    implementation = "times_table:TimesTable"
