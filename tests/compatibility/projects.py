"""A user's images, configs and model, all as the manual describes them."""

import json

import numpy as np

from tests.support import backbones
from tests.support.pictures import pair, picture, write

RELEASES = ["b4d5964", "9f4c32d"]  # One commit for each version of a format.
OWN_MODEL = """
import keras

from trainer import augment, layers, randomness
from trainer.models.classifier import Classifier


class Own(Classifier):
    def network(self, image_shape, class_count):
        body = [layers.Conv2D(self.settings.options["width"], 3), layers.InstanceNormalization(), layers.Dropout(0.3)]
        head = [keras.layers.Flatten(), keras.layers.Dense(class_count, dtype="float32")]
        return keras.Sequential([keras.Input(image_shape), *body, *head])

    def losses(self, batch):
        return super().losses({**batch, "image": augment.flip(batch["image"], randomness.current().coins())})
"""
COMMON = {
    "schedule": {"total_steps": 12, "decay_share": 0.8},
    "train": {"batch_size": 4, "evaluate_every": 0},
    "evaluate": {"batch_per_replica": 4},
    "gate": {"tolerance": 0.99},
}
CLASS_DATA = {"kind": "classes", "source": "classes", "size": 12}
CONFIGS = {
    "classifier": {
        "base": "images",
        "data": CLASS_DATA,
        "model": {"widths": [8]},
        "augment": {"shift_pixels": 1, "cutout_pixels": 2},
        "optimizers": {"biases": {"learning_rate": 0.05}, "head": {"learning_rate": 0.5}},
    },
    "pix2pix": {"base": "demo", "data": {"source": "pairs", "size": 32}, "model": {"width": 2, "levels": 2}},
    "own": {
        "data": CLASS_DATA,
        "model": {"name": "own.py:Own", "options": {"width": 4}},
        "optimizers": {"main": {"name": "adam", "learning_rate": 0.01}},
    },
    "photos": {
        "base": "photos",
        "data": {"source": "classes", "size": 32},
        "model": {"backbone": "./backbone"},
        "gate": {"tolerance": 0.99, "beat_baseline": False},
    },
    "table": {"base": "times_table", "data": {"val_fraction": 0.2}, "runtime": {"xla": False}},
}


def write_project(folder):
    for split, count in {"train": 7, "val": 3}.items():
        write(folder / "pairs" / split, {f"{n}.png": pair(n + 100 * count) for n in range(count)})
        for label, name in enumerate(("red", "grün", "blue")):
            tint = np.eye(3, dtype=np.uint8)[label] * 200
            files = {f"{n}.png": picture(n + 100 * count + 30 * label) // 5 + tint for n in range(count)}
            write(folder / "classes" / split / name, files)
    for name, config in CONFIGS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({**COMMON, **config}))
    (folder / "own.py").write_text(OWN_MODEL)
    backbones.dinov2(folder / "backbone")
