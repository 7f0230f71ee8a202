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
    """The largest image."""
    max_unpacked_gigabytes: Free[PositiveFloat] = 100
    """The largest download, or archive once unpacked."""
    max_rejected_share: Free[Share] = 0.2
    """How many of the examples may be unreadable. A class may lose half, or this share if it is higher."""


class Data(Layout):
    kind: Fixed[str] = "pairs"
    """`classes`, `numbers`, `anomalies`, `boxes`, `masks`, `pairs` or `table`."""
    source: Free[str | None] = None
    """As `--source`."""
    size: Fixed[Side | tuple[Side, Side]] = 256
    """What the model sees: a side, or `[height, width]`."""
    channels: Fixed[Literal[1, 3]] = 3
    """1 or 3."""
    target_channels: Fixed[Literal[1, 3] | None] = None
    """Of a pair's target, if they differ."""
    input_side: Fixed[Literal["left", "right"]] = "left"
    """Where the input lies in a side-by-side file: `left` or `right`."""
    interpolation: Fixed[Interpolation] = "bilinear"
    """`bilinear`, or `nearest` to keep a label map's colours."""
    label_count: Fixed[Annotated[int, Field(gt=1, le=100_000)]] = 10
    """How many classes an IDX, `.npz` or CSV file has."""
    val_fraction: Fixed[BelowOne | None] = None
    """The share of train that becomes val, if the source has none."""
    seed: Fixed[Seed] = 0
    """Seeds the split and the order in the shards."""
    shard_megabytes: Fixed[PositiveFloat] = 32
    """The size of a TFRecord file."""
    storage: Fixed[Literal["raw", "encoded"]] = "raw"
    """`raw` pixels are the fastest to read, and `encoded` image files are smaller."""
    fit: Fixed[Literal["stretch", "crop", "pad"]] = "stretch"
    """`stretch`, `crop` to the centre, or `pad` for boxes."""
    keep_aspect: Fixed[bool] = False
    """A square `size` takes the images' usual shape, at the same area, if they are far from square."""
    val_split: Free[Literal["hash", "careful"]] = "careful"  # As with the source, a run knows its data by content.
    """`careful` is stratified and grouped. `hash` goes by each id alone, for published benchmarks."""
    siblings: Free[Literal["features", "pixels", "none"]] = "features"
    """What finds images of one thing: a backbone's `features`, `pixels`, or `none`."""
    ignore_label: Fixed[NonNegativeInt | None] = None
    """The mask value that counts for nothing. Write a colour as `0xRRGGBB`."""
    apply_color_profile: Selecting[bool | None] = None
    """Convert ICC profiles to sRGB. By default only pairs are converted."""
    background: Free[Literal["white", "grey", "black"] | None] = None
    """Behind transparent pixels: `white`, `grey` or `black`. By default the images decide."""
    levels: Free[tuple[Level, Level] | Literal[False] | None] = None
    """The 16-bit values `[low, high]` that become black and white, or `false` for the whole range."""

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
