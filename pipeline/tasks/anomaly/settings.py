"""The `model` section of anomaly detection."""

from typing import Annotated

from pydantic import Field

from configs.sections.base import Fixed, OnBackbone


class NearestPatches(OnBackbone):
    bank_patches: Fixed[Annotated[int, Field(ge=64, le=65_536)]] = 8192
    """How many good patches the export holds."""
    worst_share: Fixed[Annotated[float, Field(gt=0, le=1)]] = 0.01
    """The share of an image's patches that make its score."""
    folds: Fixed[Annotated[int, Field(ge=2, le=20)]] = 10
    """For choosing the threshold."""

    implementation, has_frozen_features = "anomaly:NearestPatches", True
    tuned = ("model.worst_share=log:0.002:0.1", "model.bank_patches=choice:4096,8192,16384")

    @property
    def fold_count(self) -> int:
        return self.folds
