"""The numbers that an image file stores, before they are taken for an image or for a mask."""

import dataclasses
from collections.abc import Callable

import numpy as np

STRIP_PIXELS = 1 << 20
EXIF_ORIENTATION = 0x0112


@dataclasses.dataclass(frozen=True)
class Stored:
    samples: np.ndarray  # Height x width x (the colour's channels, then alpha if there is any).
    format: str
    colour_space: str  # gray, rgb, cmyk or palette.
    bits: int
    orientation: int = 1  # EXIF's number for the turn that is still to be made.
    profile: bytes = b""
    palette: np.ndarray | None = None  # Indices x 3.
    is_premultiplied: bool = False
    is_lossy: bool = False
    notes: tuple[str, ...] = ()


def pages_left_out(page_count: int) -> tuple[str, ...]:
    return (f"only the first of {page_count} pages was read, and {page_count - 1} left out",) if page_count > 1 else ()


def in_strips(rows_between: Callable[[int, int], np.ndarray], height: int, width: int) -> np.ndarray:
    """An array made a strip at a time, so that a large image's intermediate values stay small."""
    step = max(1, STRIP_PIXELS // max(1, width))
    first = rows_between(0, min(step, height))
    if height <= step:
        return first
    whole = np.empty((height, *first.shape[1:]), first.dtype)
    whole[:step] = first
    for top in range(step, height, step):
        whole[top : top + step] = rows_between(top, min(top + step, height))
    return whole


def by_rows(function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """`function(pixels)`, for a function that treats each pixel alone."""
    if pixels.ndim < 2:
        return function(pixels)
    return in_strips(lambda top, bottom: function(pixels[top:bottom]), *pixels.shape[:2])


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
