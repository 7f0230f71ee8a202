"""The `evaluate` section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from configs.sections.base import DINOV2_SMALL, Free, Section, Selecting

Views = Literal["none", "mirror", "mirror_and_shift"]


class Evaluate(Section):
    batch_per_replica: Free[PositiveInt] = 16
    """For evaluation and prediction."""
    closing_test: Selecting[bool] = False
    """Score test once, after the model is chosen."""
    test_time_augmentation: Selecting[Views] = "none"
    """A classifier averages two views (`mirror`) or six (`mirror_and_shift`), also in the export."""
    kid: Selecting[bool] = False
    """Add [KID and FID](pairs.md#the-scores)."""
    kid_backbone: Selecting[str] = DINOV2_SMALL
    """Whose features they use. It must differ from `model.backbone`."""
    kid_examples: Selecting[Annotated[int, Field(ge=2, le=50_000)]] = 1000
    """They sample at most so many."""
