"""The `augment` section."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from configs.sections.base import Fill, Fixed, Section, Share


class Augment(Section):
    crop_area: Fixed[Annotated[float, Field(gt=0, le=1)]] = 1
    crop_aspect: Fixed[Annotated[float, Field(ge=1, le=10)]] = 4 / 3
    enlarge: Fixed[Annotated[float, Field(ge=1, le=4)]] = 1
    flip_horizontal: Fixed[Literal[True, False, "alternate"]] = False
    flip_vertical: Fixed[bool] = False
    rotate_degrees: Fixed[Annotated[float, Field(ge=0, le=180)]] = 0
    shift_pixels: Fixed[NonNegativeInt] = 0
    cutout_pixels: Fixed[NonNegativeInt] = 0
    brightness: Fixed[Share] = 0
    contrast: Fixed[Share] = 0
    saturation: Fixed[Share] = 0
    hue: Fixed[Annotated[float, Field(ge=0, le=0.5)]] = 0
    fill: Fixed[Fill] = "reflect"
    nearest_fields: Fixed[tuple[Literal["input", "target", "image"], ...]] = ()
