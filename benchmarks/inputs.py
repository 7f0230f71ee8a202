"""How fast examples can be made: augmentation alone, the usual input methods, and each preset's own stream."""

import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.data import read_split
from benchmarks.trial import RATE, STEP, Rows, seconds_each
from configs.loader import load_config
from pipeline.dataset import Dataset
from trainer.inputs.recipe import Recipe
from trainer.kernels.runtime import load_tensorflow

BATCH = 128
GENERATOR_SETTINGS = {"rotation_range": 30, "horizontal_flip": True, "vertical_flip": True, "fill_mode": "reflect"}


def augmentation(row: str, data_dir: str, seconds: float) -> Rows:
    """On the CPU, where input pipelines run: a call from Python for each batch, and as a stage of tf.data."""
    tf = load_tensorflow()
    with tf.device("CPU:0"):
        images, step = tf.constant(read_split(data_dir, BATCH)["image"] / np.float32(255)), tf.constant(0)
        call = tf.function(_augment, autograph=False)
        stage = tf.autograph.experimental.do_not_convert(lambda step: _augment(step, images))
        stream = iter(tf.data.Dataset.range(2**31).map(stage, num_parallel_calls=os.cpu_count()))
        calls = {f"{row}, a call a batch": lambda: call(step, images), f"{row}, in tf.data": lambda: next(stream)}
        return {name: {RATE: BATCH / seconds_each(call, seconds)} for name, call in calls.items()}


def keras_augmentation(data_dir: str, seconds: float) -> Rows:
    tf = load_tensorflow()
    pixels = read_split(data_dir, BATCH)["image"] / np.float32(255)
    with tf.device("CPU:0"):
        images = tf.constant(pixels)
        layers = tf.keras.Sequential([tf.keras.layers.RandomFlip(), tf.keras.layers.RandomRotation(30 / 360)])
        layers(images, training=True)
        call = tf.function(lambda batch: layers(batch, training=True), autograph=False)
        flow = tf.keras.preprocessing.image.ImageDataGenerator(**GENERATOR_SETTINGS).flow(pixels, batch_size=BATCH)
        calls = {"Keras layers": lambda: call(images), "ImageDataGenerator": lambda: next(flow)}
        return {name: {RATE: BATCH / seconds_each(call, seconds)} for name, call in calls.items()}


def methods(data_dir: str, seconds: float) -> Rows:
    tf = load_tensorflow()
    pixels = read_split(data_dir)["image"]
    rows: Rows = {}
    for column, augments in (("images/s, augmented", True), ("images/s, plain", False)):
        for name, (batches, count) in _methods(tf, pixels, augments).items():
            each = seconds_each(lambda: [next(batches) for _ in range(count)], seconds)  # noqa: B023
            rows.setdefault(name, {})[column] = count * BATCH / each
    return rows


def streams(data_dirs: dict[str, str], seconds: float) -> Rows:
    """From TFRecords to augmented batches, as for eight replicas of a TPU, whose host has no XLA."""
    tf = load_tensorflow()
    from trainer.inputs.streams import training_stream

    rows = {}
    for preset, data_dir in data_dirs.items():
        config, dataset = load_config(preset), Dataset.open(data_dir)
        size, count = config.train.batch_per_replica, 24
        batches = iter(
            training_stream(dataset, Recipe(config, dataset.schema, 8 * size, host_has_xla=False), 0, replicas=8)
        )
        drain = tf.function(
            lambda batches=batches, count=count: [next(batches)["key"] for _ in range(count)], autograph=False
        )
        rows[preset] = {RATE: count * size / seconds_each(drain, seconds)}
    return rows


def overhead(data_dir: str, count: int) -> Rows:
    """The trainer's own loop, with its input and without. Single steps take turns, so that drift hits both alike."""
    tf = load_tensorflow()
    from trainer.engines import loops
    from trainer.engines.base import default_device
    from trainer.inputs.streams import training_stream
    from trainer.learning.learner import Learner

    config, dataset = load_config("cifar10_cnn"), Dataset.open(data_dir)
    recipe = Recipe(config, dataset.schema, BATCH, dataset.count("train"))
    learner, resident, one = (
        Learner(recipe, on_cpu=default_device() == "CPU"),
        loops.ResidentData(dataset, recipe),
        tf.constant(1),
    )
    batch = next(iter(training_stream(dataset, recipe, 0)))
    fed = resident.loop(learner, {name: tf.Variable(array) for name, array in resident.read().items()})
    bare = tf.function(lambda length: loops.repeat(length, lambda _: learner.train_step(batch)), autograph=False)
    calls = {
        "a batch already in memory": lambda _: bare(one),
        "with input and augmentation": lambda n: fed(one, resident.plan(n, 1)),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for step in range(count + 1):
        for name, call in calls.items():
            began = time.perf_counter()
            call(step)
            int(learner.step)
            seconds[name].append(time.perf_counter() - began)
    return {name: {STEP: 1000 * float(np.median(values[1:]))} for name, values in seconds.items()}


def _augment(step: Any, images: Any) -> Any:
    import tensorflow as tf

    from trainer.augment import augment
    from trainer.randomness import Random, example_keys

    random = Random(example_keys(0, step, tf.range(images.shape[0])))
    return augment({"image": images}, load_config("cifar10_cnn").augment, random)["image"]


def _methods(tf: Any, pixels: np.ndarray, augments: bool) -> dict[str, tuple[Iterator[Any], int]]:
    """Endless shuffled batches of floats by each method, and how many of them make one fair sample."""
    from scipy import ndimage

    random, total = np.random.default_rng(0), len(pixels)

    def with_scipy(image: Any) -> np.ndarray:
        image = np.asarray(image) / np.float32(255)
        if not augments:
            return image
        flipped = image[:: random.choice((1, -1)), :: random.choice((1, -1))]
        return ndimage.rotate(flipped, random.uniform(-30, 30), reshape=False, order=1, mode="reflect")

    def arrays() -> Iterator[np.ndarray]:
        while True:
            batch = pixels[random.integers(0, total, BATCH)]
            yield np.stack(list(map(with_scipy, batch))) if augments else with_scipy(batch)

    @tf.autograph.experimental.do_not_convert
    def in_graph(step: Any, images: Any) -> Any:
        images = tf.cast(images, tf.float32) / 255
        return _augment(step, images) if augments else images

    def mapped(dataset: Any, function: Any) -> Any:
        return dataset.enumerate().map(function, num_parallel_calls=tf.data.AUTOTUNE)

    examples = tf.data.Dataset.from_tensor_slices(pixels).shuffle(total).repeat()
    generator = tf.keras.preprocessing.image.ImageDataGenerator(
        rescale=1 / 255, **(GENERATOR_SETTINGS if augments else {})
    )
    epochs = examples.batch(total, drop_remainder=True).enumerate().map(in_graph)
    datasets = {
        "py_function": mapped(examples, lambda _, x: tf.py_function(with_scipy, [x], tf.float32)).batch(BATCH),
        "tf.data, per example": mapped(examples, lambda step, x: in_graph(step, x[None])[0]).batch(BATCH),
        "tf.data, per batch": mapped(examples.batch(BATCH, drop_remainder=True), in_graph),
        "tf.data, a whole epoch at once": epochs.rebatch(BATCH),
    }
    found = {"arrays": (arrays(), 4), "ImageDataGenerator": (generator.flow(pixels, batch_size=BATCH), 4)}
    return found | {name: (iter(data), total // BATCH + 1 if "epoch" in name else 8) for name, data in datasets.items()}
