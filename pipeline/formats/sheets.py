"""Lays images out as a labelled sheet."""

import functools
import importlib.util
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeline.console.command import printable
from pipeline.formats import images

GAP = 4
LINE_HEIGHT = 18
SMALLEST_CELL, LARGEST_CELL = 96, 256


def draw_sheet(
    rows: Sequence[Sequence[np.ndarray]],
    *,
    title: str,
    row_labels: Sequence[str] = (),
    captions: Sequence[Sequence[str]] = (),
) -> bytes:
    """A PNG of equally sized images, with optional labels left of each row and captions under each image."""
    face = font()
    height, width = rows[0][0].shape[:2]
    # Whole multiples keep small pixels square and sharp.
    scale = min(max(1, -(-SMALLEST_CELL // height)), LARGEST_CELL / height)
    cell = (max(1, round(width * scale)), round(height * scale))
    left = GAP + max((round(face.getlength(label)) + GAP for label in row_labels), default=0)
    top = LINE_HEIGHT + 2 * GAP
    row_height = cell[1] + GAP + (LINE_HEIGHT if captions else 0)
    title = printable(title)
    sheet_width = max(left + max(map(len, rows)) * (cell[0] + GAP), round(face.getlength(title)) + 2 * GAP)
    sheet = Image.new("RGB", (sheet_width, top + len(rows) * row_height), "whitesmoke")
    pen = ImageDraw.Draw(sheet)
    pen.text((GAP, GAP), title, "black", face)
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BILINEAR
    for row_index, row in enumerate(rows):
        y = top + row_index * row_height
        if row_labels:
            pen.text((GAP, y + cell[1] // 2), row_labels[row_index], "black", face, anchor="lm")
        for column, pixels in enumerate(row):
            x = left + column * (cell[0] + GAP)
            sheet.paste(images.to_pillow(pixels).resize(cell, resample), (x, y))
            if captions:
                pen.text((x, y + cell[1] + 1), shorten(captions[row_index][column], cell[0]), "black", face)
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def shorten(text: str, width: int) -> str:
    text = printable(text)[:200]
    while len(text) > 1 and font().getlength(text) > width:
        text = text[:-2] + "…"
    return text


@functools.cache
def font() -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents. Matplotlib ships one that does, and finding it needs no import.
    spec = importlib.util.find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 12)
