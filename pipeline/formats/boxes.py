"""Boxes as rows that start with x_min, y_min, x_max and y_max, in pixels from the image's top left corner."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from pipeline.formats import geometry, images, masks, sheets

CORNERS = ("x_min", "y_min", "x_max", "y_max")
# A row of ground truth goes on with its class and its state. Padding is all zeros.
CLASS, STATE = 4, 5
REAL, IGNORED = 1, -1  # An ignored box is a crowd or is difficult: finding it is neither right nor wrong.
LEAST_DRAWN = 9  # A smaller box gets a frame of this side around it, to be seen.


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.prod((boxes[..., 2:4] - boxes[..., :2]).clip(0), axis=-1, dtype=np.float64))


def ious(some: np.ndarray, others: np.ndarray, is_crowd: np.ndarray | bool = False) -> np.ndarray:
    """[some, others]. With a crowd among the others, it is the share of the first box that lies in it."""
    low, high = np.maximum(some[:, None, :2], others[:, :2]), np.minimum(some[:, None, 2:4], others[:, 2:4])
    shared = areas(np.concatenate([low, high], axis=2))
    return np.asarray(shared / (areas(some)[:, None] + np.where(is_crowd, 0, areas(others) - shared)).clip(1e-12))


def clipped(boxes: np.ndarray, size: Sequence[float]) -> np.ndarray:
    """To an image of this height and width."""
    return np.concatenate([boxes[..., :4].clip(0, np.array([size[1], size[0]] * 2, boxes.dtype)), boxes[..., 4:]], -1)


def scaled(boxes: np.ndarray, old: Sequence[float], new: Sequence[float]) -> np.ndarray:
    """From an image of one height and width to the same image at another."""
    factors = np.array([new[1] / old[1], new[0] / old[0]] * 2 + [1] * (boxes.shape[-1] - 4), boxes.dtype)
    return clipped(boxes * factors, new)


def upright(boxes: np.ndarray, stored_size: Sequence[float], orientation: int) -> np.ndarray:
    """From an image's stored pixels to the image as its EXIF orientation shows it."""
    xs, ys, (height, width) = boxes[:, [0, 2]], boxes[:, [1, 3]], stored_size
    if orientation > 4:
        xs, ys, height, width = ys, xs, width, height
    xs = width - xs[:, ::-1] if orientation in (2, 3, 6, 7) else xs
    ys = height - ys[:, ::-1] if orientation in (3, 4, 7, 8) else ys
    return np.column_stack([xs[:, 0], ys[:, 0], xs[:, 1], ys[:, 1], boxes[:, 4:]])


def colour(label: int) -> str:
    return f"#{masks.palette()[label % (masks.IGNORED - 1) + 1].tobytes().hex()}"  # The first is a mask's background.


def draw(
    pixels: np.ndarray, boxes: np.ndarray, labels: Sequence[int], texts: Sequence[str] = (), side: int = 1024
) -> np.ndarray:
    """8-bit RGB within `side`. The first boxes lie on top. A label below 0 is drawn in white."""
    picture = images.to_pillow(geometry.shrink(images.to_8_bits(pixels), side)).convert("RGB")
    pen, width, font = ImageDraw.Draw(picture), 1 + max(picture.size) // 400, sheets.font()
    corners = scaled(boxes[:, :4], pixels.shape, picture.size[::-1])
    spare = (LEAST_DRAWN - (corners[:, 2:] - corners[:, :2])).clip(0) / 2
    for row, (left, top, right, bottom) in reversed(list(enumerate((corners + np.hstack([-spare, spare])).tolist()))):
        ink = colour(labels[row]) if labels[row] >= 0 else "#ffffff"
        pen.rectangle((left, top, right - 1, bottom - 1), outline=ink, width=width)
        if texts:
            text = sheets.shorten(texts[row], 200)
            left, top = min(left, picture.width - font.getlength(text) - 4), max(0, top - font.size - 3)
            pen.rectangle((left, top, left + font.getlength(text) + 4, top + font.size + 2), ink)
            is_dark = Image.new("RGB", (1, 1), ink).convert("L").tobytes()[0] < 128
            pen.text((left + 2, top), text, "white" if is_dark else "black", font)
    return np.asarray(picture)
