"""The `augment` section."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from configs.sections.base import Fill, Fixed, Section, Share


class Augment(Section):
    crop_area: Fixed[Annotated[float, Field(gt=0, le=1)]] = 1
    """A random resized crop keeps at least this share of the area."""
    crop_aspect: Fixed[Annotated[float, Field(ge=1, le=10)]] = 4 / 3
    """The most that this crop changes the aspect ratio, either way."""
    enlarge: Fixed[Annotated[float, Field(ge=1, le=4)]] = 1
    """Enlarge by this factor, then crop back at random."""
    flip_horizontal: Fixed[Literal[True, False, "alternate"]] = False
    """With `alternate`, each example flips every other epoch."""
    flip_vertical: Fixed[bool] = False
    """Flip upside down at random."""
    rotate_degrees: Fixed[Annotated[float, Field(ge=0, le=180)]] = 0
    """The largest rotation, either way."""
    shift_pixels: Fixed[NonNegativeInt] = 0
    """The largest shift, either way."""
    cutout_pixels: Fixed[NonNegativeInt] = 0
    """The side of a grey square."""
    brightness: Fixed[Share] = 0
    """Scale it by a factor within this much of 1."""
    contrast: Fixed[Share] = 0
    """As `brightness`."""
    saturation: Fixed[Share] = 0
    """As `brightness`."""
    hue: Fixed[Annotated[float, Field(ge=0, le=0.5)]] = 0
    """The largest change, as a share of a full turn."""
    fill: Fixed[Fill] = "reflect"
    """What a rotation or a shift uncovers: `reflect`, `nearest` or `constant` (black)."""
    nearest_fields: Fixed[tuple[Literal["input", "target", "image"], ...]] = ()
    """Which of `input`, `target` and `image` are label maps, never to be blended or recoloured."""
