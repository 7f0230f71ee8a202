"""The `data` and `limits` sections."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, field_serializer, field_validator

from configs.addresses import is_url, without_secrets
from configs.sections.base import BelowOne, Fixed, Free, Interpolation, Section, Seed, Selecting, Share, Side
from configs.sections.layout import Layout
from configs.sections.models import registry

Level = Annotated[int, Field(ge=0, lt=2**16)]


class Limits(Section):
    max_megapixels: Free[PositiveFloat] = 120
    max_unpacked_gigabytes: Free[PositiveFloat] = 100
    max_rejected_share: Free[Share] = 0.2


class Data(Layout):
    kind: Fixed[str] = "pairs"
    source: Free[str | None] = None
    size: Fixed[Side | tuple[Side, Side]] = 256
    channels: Fixed[Literal[1, 3]] = 3
    target_channels: Fixed[Literal[1, 3] | None] = None
    input_side: Fixed[Literal["left", "right"]] = "left"
    interpolation: Fixed[Interpolation] = "bilinear"
    label_count: Fixed[Annotated[int, Field(gt=1, le=100_000)]] = 10
    val_fraction: Fixed[BelowOne | None] = None
    seed: Fixed[Seed] = 0
    shard_megabytes: Fixed[PositiveFloat] = 32
    storage: Fixed[Literal["raw", "encoded"]] = "raw"
    fit: Fixed[Literal["stretch", "crop", "pad"]] = "stretch"
    keep_aspect: Fixed[bool] = False
    val_split: Free[Literal["hash", "careful"]] = "careful"  # As with the source, a run knows its data by content.
    siblings: Free[Literal["features", "pixels", "none"]] = "features"
    ignore_label: Fixed[NonNegativeInt | None] = None
    apply_color_profile: Selecting[bool | None] = None
    background: Free[Literal["white", "grey", "black"] | None] = None
    levels: Free[tuple[Level, Level] | Literal[False] | None] = None

    @field_validator("levels")
    @classmethod
    def _rise(cls, levels: Any) -> Any:
        if levels and levels[0] >= levels[1]:
            raise ValueError("give the value for black, and then a higher one for white")
        return levels

    @field_serializer("source")
    def _without_secrets(self, source: str | None) -> str | None:
        """Every stored config passes through here, so a signed URL's token lives in memory only."""
        return without_secrets(source.replace(" ", "%20")) if source and is_url(source) else source

    @property
    def converts_profiles(self) -> bool:
        default: bool = registry().of_kind(self.kind).converts_profiles
        return default if self.apply_color_profile is None else self.apply_color_profile

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return (*self.height_width, self.channels)

    @property
    def height_width(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else self.size
