"""Halves side-by-side files, and notices what speaks against reading a source as pairs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.schema import Data
from pipeline.formats.recognition import UnreadableImageError

# A square photo's halves are twice as tall as a square, and a 4:3 photo's 1.5 times. Pairs of 4:3 images are 1.33.
ODD_ASPECT = 1.45
SMALL_NUMBER, FEW_VALUES = 64, 32


def arrange(images: list[np.ndarray], last_file: bytes, data: Data) -> tuple[list[np.ndarray], dict[str, Any]]:
    if len(images) == 2:
        return images, {"looks_like_mask": True} if _looks_like_mask(images[1], last_file) else {}
    (pixels,), (height, width) = images, data.height_width
    if not (half := pixels.shape[1] // 2):
        raise UnreadableImageError("it is too narrow to hold two images side by side")
    halves = [pixels[:, :half], pixels[:, -half:]]
    is_odd = abs(math.log(half / len(pixels) * height / width)) > math.log(ODD_ASPECT)
    return halves if data.input_side == "left" else halves[::-1], {"is_odd": True} if is_odd else {}


def warnings(facts: Sequence[Mapping[str, Any]], data: Data) -> list[str]:
    odd, mask_like = (sum(key in own for own in facts) for key in ("is_odd", "looks_like_mask"))
    count, notes = len(facts), []
    if 2 * odd > count and data.layout != "side_by_side":
        notes.append(
            f"Each file was cut in half as a side-by-side pair, but the halves of {odd:,} of {count:,} are far from "
            f"the shape of data.size ({data.height_width[1]} wide, {data.height_width[0]} high), so they may be plain "
            "images. If they are pairs, confirm it with --set=data.layout=side_by_side."
        )
        if data.strict:
            raise InputError(notes[0])
    if 2 * mask_like > count:
        notes.append(
            f"{mask_like:,} of {count:,} targets hold only a few small whole numbers or palette colours, and look "
            "like masks. For semantic segmentation, use --config=masks."
        )
    return notes


def _looks_like_mask(pixels: np.ndarray, content: bytes) -> bool:
    """A few small numbers, with or without 255, or a few colours from a PNG's palette."""
    sample = pixels[:: max(1, pixels.shape[0] // 32), :: max(1, pixels.shape[1] // 32)]
    values = np.unique(sample.sum(axis=2))
    if content.startswith(b"\x89PNG") and content[25] == 3:
        return len(values) <= FEW_VALUES
    is_grey, is_small = sample == sample[..., :1], (sample < SMALL_NUMBER) | (sample == 255)
    return len(values) <= FEW_VALUES and bool((is_grey & is_small).all())
