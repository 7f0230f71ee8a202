"""Sources that Shardline makes itself: drawn houses for the demo, and the times table."""

import random
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from pipeline.sources.items import ArrayBlock

SIDE = 64
SKY, GROUND, WALL, ROOF, WINDOW, DOOR = range(6)
LABEL_COLOURS = np.array([(0, 0, 170), (0, 170, 170), (255, 170, 0), (255, 0, 0), (0, 255, 0), (255, 0, 255)], np.uint8)


def houses() -> Iterator[ArrayBlock]:
    # Python promises that random() repeats across versions; NumPy's generators make no such promise.
    draw = random.Random(0).random
    for split, count in (("train", 256), ("val", 32)):
        maps = [_label_map(lambda low, high: low + int(draw() * (high - low + 1))) for _ in range(count)]
        yield ArrayBlock(split, {"input": LABEL_COLOURS[np.stack(maps)], "target": np.stack([_paint(m) for m in maps])})


def times_table() -> Iterator[ArrayBlock]:
    factors = np.array([(a, b) for a in range(1, 10) for b in range(1, 10)], np.uint8)
    yield ArrayBlock("train", {"input": factors, "target": factors[:, :1] * factors[:, 1:]})


# Each one's data.kind, its examples and its preset.
SYNTHETIC = {
    "builtin:synthetic_houses": ("pairs", houses, "demo"),
    "builtin:times_table": ("table", times_table, "times_table"),
}


def _label_map(between: Callable[[int, int], int]) -> np.ndarray:
    image = Image.new("L", (SIDE, SIDE), SKY)
    pen = ImageDraw.Draw(image)
    left, right, top, bottom = between(4, 18), between(44, 60), between(18, 30), between(52, 59)
    pen.rectangle((0, bottom - between(3, 10), SIDE, SIDE), GROUND)
    pen.rectangle((left, top, right, bottom), WALL)
    pen.polygon([(left - 3, top), (between(left + 8, right - 8), top - between(8, 15)), (right + 3, top)], ROOF)
    for x in range(left + 3, right - 7, between(9, 13)):
        pen.rectangle((x, top + 3, x + 5, top + 9), WINDOW)
    door = between(left + 2, right - 8)
    pen.rectangle((door, bottom - 9, door + 6, bottom), DOOR)
    return np.asarray(image)


def _paint(labels: np.ndarray) -> np.ndarray:
    """Natural colours, with outlines and a shadow for the model to learn."""
    colours = np.array([(150, 195, 240), (85, 145, 70), (225, 205, 170), (150, 60, 45), (60, 90, 130), (95, 60, 30)])
    picture = colours[labels].astype(np.float64)
    solid = labels >= WALL
    picture[(labels == WALL) & (np.roll(labels, 3, axis=0) == ROOF)] *= 0.7
    picture[(labels == GROUND) & np.roll(solid, (2, 4), axis=(0, 1))] *= 0.6
    picture[solid & ((labels != np.roll(labels, 1, axis=0)) | (labels != np.roll(labels, 1, axis=1)))] *= 0.5
    return picture.astype(np.uint8)
