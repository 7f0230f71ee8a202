"""Small sources that a tiny random backbone can tell apart, and the flags that train `photos` on them."""

import csv
from pathlib import Path

import numpy as np

from tests.support import backbones
from tests.support.pictures import encoded, picture, write

COLOURS = ("red", "green", "blue")


def tinted(seed, *colours):
    """A JPEG of its own size and shape."""
    tint = np.isin(COLOURS, colours).astype(np.uint8) * 127
    return encoded(picture(seed, 33 + seed % 7, 34 + seed % 23) // 2 + tint, "JPEG")


def class_folders(folder, **splits):
    """`splits` give the count of each colour."""
    names = [(s, c, n) for s, counts in splits.items() for c, k in zip(COLOURS, counts, strict=True) for n in range(k)]
    return write(folder, {f"{s}/{c}/{n}.jpg": tinted(seed, c) for seed, (s, c, n) in enumerate(names)})


def tagged(folder, count):
    """Every mix of the colours, as flag columns. Returns each file's labels."""
    labels = {f"{n}.jpg": [c for bit, c in enumerate(COLOURS) if (n % 7 + 1) >> bit & 1] for n in range(count)}
    write(folder, {f"images/{name}": tinted(seed, *own) for seed, (name, own) in enumerate(labels.items())})
    with open(Path(folder, "labels.csv"), "w", newline="") as file:
        rows = [[name, *(int(colour in own) for colour in COLOURS)] for name, own in labels.items()]
        csv.writer(file).writerows([["file", *COLOURS], *rows])
    return labels


def small(preset="photos", backbone=backbones.dinov2, folder="backbone", steps=60):
    """The preset, shrunk."""
    if not Path(folder).exists():
        backbone(folder)
    settings = {"model.backbone": folder, "data.size": 32, "schedule.total_steps": steps, "train.evaluate_every": 20}
    return [f"--config={preset}", "--batch_size=16", *(f"--set={key}={value}" for key, value in settings.items())]
