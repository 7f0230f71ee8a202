"""Reads the values of a mask file, and resizes and writes class numbers, never blending two of them."""

import colorsys
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from pipeline.formats import decoding, images
from pipeline.formats.recognition import UnreadableImageError
from pipeline.formats.samples import upright

IGNORED = 255  # The class number of a pixel that counts for nothing.
# Black, red, blue, yellow, green, magenta, cyan, orange, purple, brown, pink, navy, teal, lime, maroon, lavender.
DISTINCT = bytes.fromhex(
    "000000 e6202a 2060ff ffe010 20b030 f030e0 30e0f0 ff8c10 8020c0 8c5a28 ffb0c8 101880 107878 c0f860 700820 c0b0ff"
)
COLOUR = 1 << 24  # A colour's value is COLOUR + 0xRRGGBB, above every number that a mask may hold.
NEAR = 48  # How far from 0 and 255 JPEG's ringing takes a pixel at ordinary qualities.
JPEG_BLOCK = 8

UPRIGHT = b"Frame\0upright"  # A PNG's text chunk: the mask was drawn for the image as it is shown.
NO_CLASS = "ignore"

Colour = tuple[int, int, int]
Legend = tuple[tuple[str, str], ...]  # Keys as in data.mask_values, each with its class. The last that fits counts.


class LossyMaskError(UnreadableImageError):
    """Compression has blurred the mask's classes into each other."""


@dataclasses.dataclass(frozen=True)
class Mask:
    values: np.ndarray  # Height x width, upright. Grey pixels are numbers, and the others colours.
    palette: np.ndarray | None = None  # Where the values are indices, the colour of each.
    notes: tuple[str, ...] = ()
    is_upright: bool = False  # The file says so, or how to turn it. Otherwise it may follow its image's stored pixels.


def read(content: bytes, *, name: str, max_megapixels: float) -> Mask:
    stored = decoding.decode(content, name=name, max_megapixels=max_megapixels, keep_palette=True)
    samples = upright(stored.samples, stored.orientation)
    if stored.colour_space == "cmyk":
        raise UnreadableImageError("a mask cannot be CMYK; save it as a grey, palette or RGB PNG")
    if samples.shape[2] in (2, 4):
        samples, alpha = samples[..., :-1], samples[..., -1:]
        is_cut_out = stored.palette is None and alpha.min() < 2**stored.bits - 1 and (samples == samples[0, 0]).all()
        samples = alpha if is_cut_out else samples
    values = _black_or_white(images.to_depth(samples, "uint8"), stored.format) if stored.is_lossy else _values(samples)
    return Mask(values, stored.palette, stored.notes, stored.orientation != 1 or UPRIGHT in content[:1024])


def encode(numbers: np.ndarray, *, is_upright: bool = False) -> bytes:
    """A grey PNG, which any decoder reads back as the same numbers."""
    (chunks := PngImagePlugin.PngInfo()).add(b"tEXt", UPRIGHT)
    return _png(_to_pillow(numbers), pnginfo=chunks if is_upright else None)


def encode_palette(numbers: np.ndarray, colours: Sequence[Sequence[int]] | None = None) -> bytes:
    """A PNG whose indices are the numbers, and that shows each class in its colour."""
    image = _to_pillow(numbers)
    image.putpalette(palette(colours).tobytes())
    return _png(image)


def palette(colours: Sequence[Sequence[int]] | None = None) -> np.ndarray:
    """256 x 3: `colours`, and for further numbers DISTINCT, hues a golden angle apart, and white for IGNORED."""
    hues = [colorsys.hsv_to_rgb(step * 0.381966 % 1, 0.8, 1 - step % 3 * 0.2) for step in range(IGNORED)]
    table = np.rint(np.array([*hues, (1, 1, 1)]) * 255).astype(np.uint8)
    table[: len(DISTINCT) // 3] = np.frombuffer(DISTINCT, np.uint8).reshape(-1, 3)
    if colours:
        table[: len(colours)] = colours
    return table


def _values(samples: np.ndarray) -> np.ndarray:
    first = samples[..., 0]
    if first.dtype not in (np.uint8, np.uint16):  # As NumPy and GIS programs save a mask.
        if not ((samples >= 0) & (samples < COLOUR) & (samples == np.rint(samples))).all():
            raise UnreadableImageError("a mask holds whole numbers from 0, and this one has fractions or negatives")
        first = first.astype(np.uint32)
    is_grey = (samples == samples[..., :1]).all(axis=2)
    if is_grey.all():
        return first
    red, green, blue = np.moveaxis(images.to_depth(samples, "uint8"), 2, 0).astype(np.uint32)
    return np.where(is_grey, red, COLOUR + (red << 16) + (green << 8) + blue)


def _black_or_white(samples: np.ndarray, file_format: str) -> np.ndarray:
    """0 and 255, if the compression's noise around edges is all that lies between them."""
    darkest, grey = samples.min(axis=2), samples.max(axis=2)
    is_white = grey > 127
    is_between = (grey > NEAR) & (darkest < 255 - NEAR)
    rows = is_between[:-2] & is_between[1:-1] & is_between[2:]
    has_third_class = (rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]).any()  # An edge is thinner than 3x3.
    if has_third_class or _has_several_blacks(grey) or (not is_white.any() and grey.max() > grey.min()):
        raise LossyMaskError(
            f"this mask is a lossy {file_format} that is not just black and white, so compression has mixed its "
            "classes; save the masks again from their source, as PNG"
        )
    return is_white * np.uint8(255)


def _has_several_blacks(grey: np.ndarray) -> bool:
    """Class numbers such as 0, 1 and 2 all look black, but each keeps its value in the blocks that it fills."""
    height, width = (side // JPEG_BLOCK for side in grey.shape)
    blocks = grey[: height * JPEG_BLOCK, : width * JPEG_BLOCK].reshape(height, JPEG_BLOCK, width, JPEG_BLOCK)
    lowest, highest = blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))
    counts = np.bincount(lowest[(lowest == highest) & (lowest <= NEAR)], minlength=1)
    return bool(counts.max() < 0.95 * counts.sum())


def _to_pillow(numbers: np.ndarray) -> Image.Image:
    if numbers.min() < 0 or numbers.max() > IGNORED:
        raise ValueError(f"A PNG mask holds class numbers from 0 to {IGNORED}, not {numbers.min()} to {numbers.max()}.")
    return Image.fromarray(numbers.reshape(numbers.shape[:2]).astype(np.uint8))


def _png(image: Image.Image, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()
