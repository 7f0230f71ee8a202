"""A tiny real model of every kind, with its dataset, and finished runs that tests share."""

import json

import numpy as np
import pytest

from tests.support.commands import call, needs_estimator, task
from tests.support.pictures import pair, picture, write

STEPS = 20
COMMON = {
    "schedule": {"total_steps": 24, "decay_share": 0.5},
    "train": {"batch_size": 8, "log_every": 10, "evaluate_every": 0, "shuffle_megabytes": 0.06},
    "evaluate": {"batch_per_replica": 4},
}
# With the usual 1e-7, Adam and RMSprop turn rounding noise in a near-zero gradient into a full step.
STEADY = {"learning_rate": 1e-3, "epsilon": 1e-3}
CLASS_DATA = {"source": "classes", "size": 12, "val_fraction": None, "shard_megabytes": 0.005}
CONFIGS = {
    "pix2pix": {
        "base": "demo",
        "data": {"source": "pairs", "size": 32, "shard_megabytes": 0.03},
        "model": {"width": 2, "levels": 3},
        "optimizers": {"generator": STEADY, "discriminator": STEADY},
    },
    "autoencoder": {
        "base": "mnist_autoencoder",
        "data": CLASS_DATA,
        "model": {"widths": [8]},
        "optimizers": {"main": STEADY},
    },
    "convnet": {
        "base": "cifar10_cnn",
        "data": CLASS_DATA,
        "model": {"widths": [4, 4, 4], "dense_widths": [8]},
        "optimizers": {"main": STEADY},
    },
    "fast_convnet": {
        "base": "images",
        "data": CLASS_DATA,
        "model": {"widths": [8]},
        "augment": {"shift_pixels": 1, "cutout_pixels": 2},
        "optimizers": {"biases": {"learning_rate": 0.05}, "head": {"learning_rate": 0.5}},
    },
    "times_table": {"base": "times_table"},
}
ON_EVERY_ENGINE = ("times_table", "fast_convnet")  # The plainest, and the one with the most kinds of state.
# Tests of one kind run on one worker, so that they share its finished runs.
KINDS = [
    pytest.param(kind, marks=[pytest.mark.xdist_group(kind), *[pytest.mark.slow] * (kind not in ON_EVERY_ENGINE)])
    for kind in CONFIGS
]
KINDS_AND_ENGINES = [
    pytest.param(*kind.values, engine, marks=[*kind.marks, *marks])
    for kind in KINDS
    for engine, marks in {
        "strategy": [],
        "estimator": [needs_estimator, *[pytest.mark.full] * (kind.values[0] not in ON_EVERY_ENGINE)],
    }.items()
]


class TinyRuns:
    def __init__(self, folder):
        self.folder = folder
        counts = {"train": 21, "val": 7}  # Neither divides by a batch.
        write(folder / "pairs", {f"{s}/{n}.png": pair(n + 100 * c) for s, c in counts.items() for n in range(c)})
        for split, count in counts.items():
            for label, name in enumerate(("=cold", "grün", "red")):
                tint = np.eye(3, dtype=np.uint8)[2 - label] * 127
                files = {f"{n}.png": picture(n + 100 * count + 30 * label) // 2 + tint for n in range(count)}
                write(folder / "classes" / split / name, files)
        for kind, config in CONFIGS.items():
            (folder / f"{kind}.yaml").write_text(json.dumps({**COMMON, **config}))

    def config(self, kind):
        return self.folder / f"{kind}.yaml"

    def data(self, kind):
        data_dir = self.folder / "data" / kind
        if not data_dir.exists():
            call("pipeline.prepare", f"--config={self.config(kind)}", f"--data_dir={data_dir}").succeeded()
        return data_dir

    def flags(self, kind, model_dir, *more, steps=STEPS, engine="strategy", mode="train"):
        places = [f"--config={self.config(kind)}", f"--data_dir={self.data(kind)}", f"--model_dir={model_dir}"]
        return [*places, f"--train_steps={steps}", f"--engine={engine}", f"--mode={mode}", *more]

    def train(self, kind, model_dir, *more, **options):
        return task(*self.flags(kind, model_dir, *more, **options))

    def finished(self, kind, engine="strategy"):
        """The folder of an unbroken run of STEPS steps. Copy it before changing it."""
        model_dir = self.folder / "runs" / kind / engine
        if not model_dir.exists():
            self.train(kind, model_dir, engine=engine).succeeded()
        return model_dir

    def exported(self, kind, engine="strategy"):
        """The same run, evaluated and exported."""
        model_dir = self.finished(kind, engine)
        if not (model_dir / "export").exists():
            task(f"--model_dir={model_dir}", f"--engine={engine}").succeeded()
        return model_dir


def state(model_dir):
    """The newest checkpoint, read with TensorFlow alone."""
    import tensorflow as tf

    reader = tf.train.load_checkpoint(tf.train.latest_checkpoint(str(model_dir)))
    return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}


def assert_identical(first, second):
    assert first.keys() == second.keys()
    for key in first:
        assert np.asarray(first[key]).tobytes() == np.asarray(second[key]).tobytes(), key


def assert_close(first, second):
    """Within 1% of each tensor's largest value for slots, and far below one step's update for weights."""
    assert first.keys() == second.keys()
    for key in first:
        tolerance = 2e-4 if key.startswith("weights/") else 1e-2 * np.abs(second[key]).max() + 1e-9
        np.testing.assert_allclose(first[key], second[key], rtol=1e-4, atol=tolerance, err_msg=key)
