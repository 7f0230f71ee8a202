"""What every section is made of. Each key's type says what the key does to a run's result."""

import enum
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field


class Effect(enum.Enum):
    FIXED = "It shapes the weights, so another value is another run."
    ADJUSTABLE = "It shapes the weights, but a run with steps left may go on under another value."
    SELECTING = "It leaves every step as it is, and says where to stop or what to ship."
    FREE = "It changes no result."


Value = TypeVar("Value")
Fixed = Annotated[Value, Effect.FIXED]
Adjustable = Annotated[Value, Effect.ADJUSTABLE]
Selecting = Annotated[Value, Effect.SELECTING]
Free = Annotated[Value, Effect.FREE]

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Side = Annotated[int, Field(gt=0, le=4096)]
Steps = Annotated[int, Field(gt=0, lt=2**31)]
# Pinned, so that a publisher's upload changes no result.
DINOV2_SMALL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
RESNET_18 = "timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf"

Fill = Literal["reflect", "constant", "nearest"]
Interpolation = Literal["bilinear", "nearest"]


class Section(BaseModel):
    # Defaults are validated too, so that 32 and 32.0 give one fingerprint.
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )


class ModelSettings(Section):
    """What every model's section has. The class attributes let a bad config fail before TensorFlow loads."""

    name: Fixed[str]
    """A built-in model, or [your own](models.md) as `file.py:Class`."""
    implementation: ClassVar[str] = ""  # As file:Class, in trainer/models.
    has_frozen_features: ClassVar[bool] = False
    summarizes_images: ClassVar[bool] = False  # Its frozen features are a vector, which also shows siblings.
    tuned: ClassVar[tuple[str, ...]] = ()  # What a search varies: optimizers, for their rates, and --search values.
    optimizer_names: ClassVar[tuple[str, ...] | None] = ("main",)

    @property
    def fold_count(self) -> int:
        """Of its own cross-validation on train, or 0."""
        return 0

    @property
    def tile_side(self) -> int | None:
        """Of the tiles that it sees a large image in, if it does."""
        return None

    def size_problem(self, height: int, width: int) -> str | None:
        """Why the model cannot take images of this size, if it cannot."""
        return None


class OnBackbone(ModelSettings):
    backbone: Fixed[str] = DINOV2_SMALL
    """A [backbone](backbones.md)'s name on the Hugging Face Hub, or its folder."""

    def size_problem(self, height: int, width: int) -> str | None:
        return "a backbone needs sides of at least 32" if min(height, width) < 32 else None


class OnTiles(ModelSettings):
    backbone: Fixed[str] = DINOV2_SMALL
    """A [backbone](backbones.md)'s name on the Hugging Face Hub, or its folder."""
    tile: Fixed[Annotated[int, Field(ge=32, le=1024)] | None] = None
    """The side of a [tile](detection.md#small-objects). With `null`, images are never tiled."""

    @property
    def tile_side(self) -> int | None:
        return self.tile
