"""Shows a mask or a heat map over its image, with a legend. A mask keeps the colours of its own palette PNG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from pipeline.formats import geometry, images, masks, sheets
from pipeline.formats.samples import by_rows

OPACITY = 0.6
HOT = "#ff0000"
MOST_ENTRIES = 24
LEAST_WIDTH, WIDEST_LABEL = 200, 170
PICTURE_WIDTH_PER_SCALE = 700  # The legend grows with the image, so that it can be read when all of it is shown.
SWATCH, MARGIN = 12, 6

Colours = Sequence[Sequence[int]] | None  # A schema's. Where it has none, they are `masks.palette`'s own.


class Entry(NamedTuple):
    number: int
    name: str
    colour: str  # As #rrggbb.
    share: float  # Of all the mask's pixels.


def overlay(picture: np.ndarray, numbers: np.ndarray, colours: Colours = None) -> np.ndarray:
    """8-bit RGB at the image's size, to which the mask is stretched. Ignored pixels are left bare.

    The image turns grey, and each region has a solid outline, so that its colour is the legend's.
    `picture` has 1 or 3 channels, of integers or of floats in 0-1. `numbers` may have a last axis of 1.
    """
    grey, table = np.atleast_3d(images.to_pillow(picture).convert("L")), masks.palette(colours)
    fitted = geometry.resize(np.atleast_3d(numbers).astype(np.uint8), grey.shape, "nearest")
    is_edge = np.zeros_like(fitted, bool)
    for own, edge in ((fitted, is_edge), (fitted.swapaxes(0, 1), is_edge.swapaxes(0, 1))):
        differs = own[1:] != own[:-1]
        edge[1:] |= differs
        edge[:-1] |= differs

    def blend(rows: np.ndarray) -> np.ndarray:
        below, own, opacity = rows[..., :1], rows[..., 1], np.where(rows[..., 2:], np.float32(1), np.float32(OPACITY))
        mixed = np.rint(table[own] * opacity + below * (1 - opacity)).astype(np.uint8)
        return np.where(own[..., None] == masks.IGNORED, below, mixed)

    return by_rows(blend, np.concatenate([grey, fitted, is_edge], axis=2))


def errors(picture: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The image in grey, with the wrong pixels in red."""
    is_wrong = (predicted != truth) & (truth != masks.IGNORED)
    return overlay(picture, np.where(is_wrong, 0, masks.IGNORED), [(255, 0, 0)])


def heat(picture: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The image in grey: tinted yellow where an 8-bit heat map nears the middle of its range, and red above it."""
    grey = np.atleast_3d(images.to_pillow(picture).convert("L"))
    steps = np.arange(256)
    table = np.where(steps[:, None] > 127, (255, 0, 0), (255, 220, 0)).astype(np.float32)
    opacities = np.interp(steps, (64, 127, 128, 255), (0, 0.5, 0.5, OPACITY)).astype(np.float32)

    def blend(rows: np.ndarray) -> np.ndarray:
        opacity = opacities[rows[..., 1:]]
        return np.asarray(np.rint(table[rows[..., 1]] * opacity + rows[..., :1] * (1 - opacity)), np.uint8)

    return by_rows(blend, np.concatenate([grey, geometry.resize(images.to_8_bits(levels), grey.shape)], axis=2))


def legend(numbers: np.ndarray, classes: Sequence[str], colours: Colours = None) -> list[Entry]:
    """The classes that these pixels hold, the largest first. A number with no name is called by itself."""
    counts = sum(np.bincount(row.ravel(), minlength=masks.IGNORED + 1) for row in numbers)
    table, counts = masks.palette(colours), np.asarray(counts)[: masks.IGNORED]
    names = [*classes, *map(str, range(len(classes), masks.IGNORED))]
    return [
        Entry(number, names[number], f"#{table[number].tobytes().hex()}", float(counts[number] / numbers.size))
        for number in np.argsort(-counts, kind="stable").tolist()
        if counts[number]
    ]


def with_legend(pixels: np.ndarray, entries: Sequence[Entry]) -> np.ndarray:
    """An RGB image with the legend in a strip below it. One that is too narrow for a name is padded on the right."""
    height, width = pixels.shape[:2]
    scale = max(1, width // PICTURE_WIDTH_PER_SCALE)
    strip = _draw_legend(entries, max(width // scale, LEAST_WIDTH))
    strip = strip.resize((max(width, LEAST_WIDTH), strip.height * scale), Image.Resampling.BICUBIC)
    whole = np.full((height + strip.height, strip.width, 3), 255, np.uint8)
    whole[:height, :width], whole[height:] = pixels, strip
    return whole


def _draw_legend(entries: Sequence[Entry], width: int) -> Image.Image:
    labels: list[tuple[str | None, str]] = [
        (entry.colour, sheets.shorten(entry.name, WIDEST_LABEL)) for entry in entries[:MOST_ENTRIES]
    ]
    if len(entries) > MOST_ENTRIES:
        labels.append((None, f"and {len(entries) - MOST_ENTRIES} more"))
    places, left, top = [], MARGIN, MARGIN
    for _, text in labels:
        length = SWATCH + MARGIN + round(sheets.font().getlength(text))
        if left > MARGIN and left + length > width - MARGIN:
            left, top = MARGIN, top + sheets.LINE_HEIGHT
        places.append((left, top))
        left += length + 2 * MARGIN
    strip = Image.new("RGB", (width, top + sheets.LINE_HEIGHT), "white")
    pen = ImageDraw.Draw(strip)
    for (colour, text), (left, top) in zip(labels, places, strict=True):
        if colour:
            pen.rectangle((left, top, left + SWATCH, top + SWATCH), colour, "grey")
        pen.text((left + SWATCH + MARGIN, top - 1), text, "black", sheets.font())
    return strip
