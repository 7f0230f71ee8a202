"""Coloured rectangles on grey noise, which a tiny random backbone can find."""

import numpy as np

from tests.support import photos
from tests.support.pictures import write

COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}


def scene(seed, size=(60, 80), sides=(14, 24)):
    """Its pixels, and a class and corners for each of its rectangles: at most one in each half."""
    random = np.random.default_rng(seed)
    pixels, rows = random.integers(100, 140, (*size, 1), np.uint8).repeat(3, axis=2), []
    for half in range(2 - (seed % 4 == 0)):
        name, (width, height) = list(COLOURS)[random.integers(2)], random.integers(*sides, 2).tolist()
        left = half * size[1] // 2 + int(random.integers(size[1] // 2 - width))
        top = int(random.integers(size[0] - height))
        pixels[top : top + height, left : left + width] = COLOURS[name]
        rows.append((name, left, top, left + width, top + height))
    return pixels, rows


def squares(folder, change=lambda name, rows: rows, size=(60, 80), sides=(14, 24), **splits):
    """`splits` give the counts of images, and `change` may spoil an image's rows in boxes.csv."""
    names = [f"{split}/{number}.png" for split, count in splits.items() for number in range(count)]
    scenes = {name: scene(seed, size, sides) for seed, name in enumerate(names)}
    lines = [",".join(map(str, (name, *row))) for name, (_, rows) in scenes.items() for row in change(name, rows)]
    table = "\n".join(["file,class,xmin,ymin,xmax,ymax", *lines]).encode()
    return write(folder, {name: pixels for name, (pixels, _) in scenes.items()} | {"boxes.csv": table})


def small(preset="detection", steps=150):
    kept = [flag for flag in photos.small(preset, steps=steps) if "size" not in flag and "every" not in flag]
    return [*kept, "--set=data.size=[48,64]", "--set=model.width=16", "--batch_size=8"]
