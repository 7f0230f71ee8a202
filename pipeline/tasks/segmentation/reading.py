"""Takes one mask as its maker meant it: turned with its image, named by its legend, and with its soft edges noticed."""

import dataclasses
import math

import numpy as np

from configs.errors import InputError
from configs.sections.layout import MASK_VALUE
from pipeline.formats.images import Picture
from pipeline.formats.masks import COLOUR, NO_CLASS, Legend, Mask
from pipeline.formats.samples import upright
from pipeline.tasks.segmentation.mask_classes import GREY, distinct

DARK, BRIGHT = 16, 240
LEAST_BLENDS, LEAST_SLOPING, FLAT_SIDE = 3, 0.6, 5
SAME_SHAPE = 0.02


def turned(mask: Mask, name: str, image: Picture, frame: str | None) -> Mask:
    """Some tools draw on the image as it is stored, and others on it as its EXIF orientation shows it."""
    if image.orientation == 1 or mask.is_upright:
        return mask
    shown, own = (math.log(pixels.shape[1] / len(pixels)) for pixels in (image.pixels, mask.values))
    if image.orientation > 4 and abs(shown) > SAME_SHAPE and abs(own) > SAME_SHAPE:
        frame = "upright" if shown * own > 0 else "stored"
    if frame is None and np.ptp(mask.values):
        raise InputError(
            f"The image of {name} has an EXIF orientation that the mask lacks, and their sizes fit either way. If the "
            "masks follow the stored pixels, as with Pillow or labelImg, add --set=data.mask_frame=stored. If they "
            "follow the images as a viewer shows them, set it to upright. Then look at the preview."
        )
    return dataclasses.replace(mask, values=upright(mask.values, image.orientation)) if frame == "stored" else mask


def named(mask: Mask, name: str, legend: Legend) -> tuple[Mask, list[str]]:
    """The mask with a number for each class that it holds, and their names."""
    values = distinct(mask.values)
    classes = [_class_of(value, mask, name, legend) for value in values.tolist()]
    names, numbers = np.unique(classes, return_inverse=True)
    return Mask(numbers.astype(np.uint8)[np.searchsorted(values, mask.values)], notes=mask.notes), names.tolist()


def edges(mask: Mask, values: frozenset[int]) -> str:
    """Whether the greys between black and white are `soft` edges, an `area` of their own, or `unclear`. Or empty."""
    if mask.palette is not None and (mask.palette != np.arange(len(mask.palette))[:, None]).any():
        return "area"
    if not (blends := sum(DARK < value < BRIGHT for value in values)) or max(values) > 255:
        return ""
    from scipy import ndimage

    grey = mask.values
    is_between = (grey > DARK) & (grey < BRIGHT)
    if (is_between & (ndimage.minimum_filter(grey, FLAT_SIDE) == ndimage.maximum_filter(grey, FLAT_SIDE))).any():
        return "area"
    slopes = (ndimage.minimum_filter(grey, 3) < grey) & (grey < ndimage.maximum_filter(grey, 3))
    is_on_edges = 2 * is_between.sum() < grey.size  # A photo is all slopes too.
    return "soft" if blends >= LEAST_BLENDS and is_on_edges and slopes[is_between].mean() > LEAST_SLOPING else "unclear"


def _class_of(value: int, mask: Mask, name: str, legend: Legend) -> str:
    colour = value - COLOUR if value >= COLOUR else min(value, 255) * GREY
    if mask.palette is not None and value < len(mask.palette):
        colour = int.from_bytes(bytes(mask.palette[value].tolist()), "big")
    for key, label in reversed(legend):
        digits, low, high = MASK_VALUE.findall(key)[0]
        if (low and int(low) <= value <= int(high or low)) or (digits and int(digits, 16) == colour):
            return label
    keys, labels = zip(*legend, strict=True)
    if "other" in keys:
        return str(labels[keys.index("other")])
    if value < len(keys) and all(key.startswith("#") for key in keys):  # Such a list also goes with masks of numbers.
        return str(labels[value])
    if value == 255:  # White for the one object, or else the usual void.
        return str(labels[1]) if keys == ("0", "1") and not (mask.values == 1).any() else NO_CLASS
    shown = f"0x{colour:06x}" if value >= COLOUR else value
    raise InputError(
        f"{name} holds the value {shown}, which has no class among {', '.join(keys[:8])}{', ...' * (len(keys) > 8)}. "
        f"Give it one, or `{NO_CLASS}`, with --set='data.mask_values={{{shown}: NAME}}'."
    )
