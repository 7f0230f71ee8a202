"""Small sources for anomalies and regression, which a tiny random backbone can learn."""

import csv
from pathlib import Path

import numpy as np

from tests.support import photos
from tests.support.pictures import write

SHAPE = (40, 60)


def part(seed, *, at=None):
    """Grey noise, with a red square `at` a corner's row and column. Returns the image and its mask."""
    pixels = np.random.default_rng(seed).integers(100, 140, (*SHAPE, 1), np.uint8).repeat(3, axis=2)
    mask = np.zeros(SHAPE, np.uint8)
    if at:
        mask[at[0] : at[0] + 14, at[1] : at[1] + 14] = 255
    return np.where(mask[..., None], np.uint8([255, 0, 0]), pixels), mask


def inspected(folder, good=24, defective=8, *, splits=("", ""), tested=0, marked=True):
    """With `splits` as ("train/", "test/"), it is MVTec's layout."""
    files = {f"{splits[0]}good/{n}.png": part(n)[0] for n in range(good)}
    files |= {f"test/good/{n}.png": part(100 + n)[0] for n in range(tested)}
    for n in range(defective):
        image, mask = part(200 + n, at=(3 * n % 26, 5 * n % 46) if marked else None)
        files |= {f"{splits[1]}stain/{n}.png": image, f"ground_truth/stain/{n}_mask.png": mask}
    return write(folder, files)


def shaded(seed, level, tint=0):
    noise = np.random.default_rng(seed).integers(0, 40, (*SHAPE, 3))
    return np.uint8(noise + level * np.array([100, 0, 0]) + tint * np.array([0, 0, 100]))


def measured(folder, count=60, **columns):
    """Each column is a function of two numbers from 0 to 1 that the images show."""
    shares = np.random.default_rng(0).random((count, 2))
    write(folder, {f"images/{n}.png": shaded(n, *own) for n, own in enumerate(shares)})
    columns = columns or {"weight": lambda level, tint: round(20 * level, 2)}
    with open(Path(folder, "labels.csv"), "w", newline="") as file:
        rows = [[f"{n}.png", *(of(*own) for of in columns.values())] for n, own in enumerate(shares.tolist())]
        csv.writer(file).writerows([["file", *columns], *rows])
    return folder


def small(preset):
    flags = photos.small(preset, steps=12 if preset == "anomaly" else 150)
    return [*flags, "--set=data.size=48", *["--set=model.bank_patches=256"] * (preset == "anomaly")]
