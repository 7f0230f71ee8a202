"""How an upright image reaches the model's size. trainer/inputs/preprocessing.py does the same in a graph, exactly."""

from typing import Any

import numpy as np
from PIL import Image

from configs.errors import InputError
from pipeline.formats.samples import by_rows

LUMA, LUMA_SCALE = (19595, 38470, 7471), 2**16  # ITU-R 601, in the whole numbers that Pillow uses.


def window(size: Any, target: tuple[int, ...], how: str, least: Any = min, most: Any = max) -> tuple[Any, ...]:
    """Top, left, height and width of what the model sees. A graph passes its own `least` and `most`."""
    height, width = size[0], size[1]
    if how != "crop":
        return 0, 0, height, width
    rows = most(least(height, width * target[0] // target[1]), 1)
    columns = most(least(width, height * target[1] // target[0]), 1)
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def filled(size: Any, target: tuple[int, ...], how: str, least: Any = min, most: Any = max) -> tuple[Any, Any]:
    """The height and width that an image takes up in the model's pixels, from their top left corner."""
    if how != "pad":
        return target[0], target[1]
    height, width = size[0], size[1]
    rows, columns = (2 * height * target[1] + width) // (2 * width), (2 * width * target[0] + height) // (2 * height)
    return most(least(rows, target[0]), 1), most(least(columns, target[1]), 1)


def nearest(places: Any, old: Any, new: Any) -> Any:
    """The source pixel under the centre of each of `places`, along one axis."""
    return (2 * places + 1) * old // (2 * new)


def crop(pixels: np.ndarray, target: tuple[int, ...], how: str) -> np.ndarray:
    """A view of the `window`."""
    top, left, height, width = window(pixels.shape, target, how)
    return pixels[top : top + height, left : left + width]


def resize(pixels: np.ndarray, size: tuple[int, ...], interpolation: str = "bilinear") -> np.ndarray:
    """Bilinear is Pillow's, which is antialiased, and rounds after the width and again after the height."""
    height, width = size[:2]
    if pixels.shape[:2] == (height, width):
        return pixels
    if interpolation == "nearest":
        rows, columns = (nearest(np.arange(size[axis]), pixels.shape[axis], size[axis]) for axis in (0, 1))
        return pixels.take(rows, axis=0).take(columns, axis=1)

    def resized(samples: np.ndarray) -> np.ndarray:
        image = Image.fromarray(samples).resize((width, len(samples)), Image.Resampling.BILINEAR)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), pixels.dtype)

    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return resized(pixels)
    planes = np.moveaxis(pixels, 2, 0)  # Pillow has no 16-bit colour, but it has planes of integers.
    return np.stack([resized(own if own.dtype == np.uint8 else own.astype(np.int32)) for own in planes], axis=2)


def fit(
    pixels: np.ndarray, shape: tuple[int, ...], interpolation: str = "bilinear", how: str = "stretch"
) -> np.ndarray:
    """Crops, converts to `shape`'s channels, resizes, and pads with black."""
    if pixels.dtype.kind == "f":
        raise InputError(f"Pixels must be uint8 or uint16, not {pixels.dtype}: floats in 0-1 would be read as black.")
    pixels = crop(pixels, shape, how)
    if pixels.shape[2] > shape[2]:
        pixels = by_rows(_grey, pixels)
    (rows, columns), whole = filled(pixels.shape, shape, how), np.zeros(shape, pixels.dtype)
    whole[:rows, :columns] = resize(pixels, (rows, columns), interpolation)
    return whole


def shrink(pixels: np.ndarray, longest_side: int, interpolation: str = "bilinear") -> np.ndarray:
    scale = min(1, longest_side / max(pixels.shape[:2]))
    return resize(pixels, tuple(max(1, round(side * scale)) for side in pixels.shape[:2]), interpolation)


def _grey(rows: np.ndarray) -> np.ndarray:
    return np.asarray((rows @ np.array(LUMA, np.uint32) + LUMA_SCALE // 2) // LUMA_SCALE, rows.dtype)[..., None]
