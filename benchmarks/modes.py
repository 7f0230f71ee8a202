"""One dense network's training step, in each of TensorFlow's execution modes."""

import itertools
from typing import Any

import numpy as np

from benchmarks.data import read_split
from benchmarks.trial import STEP, Rows, seconds_each
from configs.schema import Optimizer
from trainer.kernels.runtime import load_tensorflow

# Widths, the layers with no activation, and the batch.
NETWORKS = {
    "times_table": ((2, 7, 1), (1,), 81),
    "mnist_autoencoder": ((784, 128, 64, 12, 2, 12, 64, 128, 784), (3, 7), 128),
}
LOOP_LENGTH = 500


def steps(preset: str, data_dir: str, seconds: float) -> Rows:
    tf = load_tensorflow()
    from trainer.engines.loops import repeat

    arrays = read_split(data_dir, NETWORKS[preset][2])
    pair = (arrays["input"], arrays["target"]) if "input" in arrays else (arrays["image"].reshape(-1, 784) / 255,) * 2
    batch = tuple(array.astype(np.float32) for array in pair)
    tensors, stream = tuple(map(tf.constant, batch)), iter(tf.data.Dataset.from_tensors(batch).repeat().prefetch(1))
    step, count = _make_step(tf, preset)
    function, compiled = (tf.function(step, autograph=False, jit_compile=xla) for xla in (False, True))
    loop = tf.function(lambda length: repeat(length, lambda _: step(*tensors)), autograph=False, jit_compile=True)
    calls = {
        "eager": lambda: float(step(*batch)),
        "eager with tf.data": lambda: float(step(*next(stream))),
        "graph with feed_dict": _feeding(tf, preset, batch),
        "tf.function": lambda: float(function(*tensors)),
        "XLA": lambda: float(compiled(*tensors)),
    }
    rows = {name: {STEP: 1000 * seconds_each(call, seconds)} for name, call in calls.items()}
    each = seconds_each(lambda: (loop(tf.constant(LOOP_LENGTH)), int(count)), seconds) / LOOP_LENGTH
    return {**rows, "XLA, with the loop in the graph": {STEP: 1000 * each}}


def _make_step(tf: Any, preset: str) -> tuple[Any, Any]:
    from trainer.learning.optimizers import WeightGroup

    widths, linear, _ = NETWORKS[preset]
    random, weights = np.random.default_rng(0), {}
    for layer, shape in enumerate(itertools.pairwise(widths)):
        weights[f"kernel{layer}"] = tf.Variable(random.normal(0, shape[0] ** -0.5, shape).astype(np.float32))
        weights[f"bias{layer}"] = tf.Variable(np.zeros(shape[1], np.float32))
    group, count = WeightGroup("main", Optimizer(), "loss", weights), tf.Variable(0.0)
    activation = tf.tanh if preset == "times_table" else tf.nn.relu

    def step(values: Any, targets: Any) -> Any:
        with tf.GradientTape() as tape:
            for layer in range(len(widths) - 1):
                values = tf.matmul(values, weights[f"kernel{layer}"]) + weights[f"bias{layer}"]
                values = values if layer in linear else activation(values)
            loss = tf.reduce_mean(tf.square(values - targets))
        group.apply(tape.gradient(loss, list(weights.values())), count.assign_add(1) - 1, tf.constant(1.0))
        return loss

    return step, count


def _feeding(tf: Any, preset: str, batch: tuple[np.ndarray, ...]) -> Any:
    with tf.Graph().as_default():
        placeholders = [tf.compat.v1.placeholder(tf.float32, array.shape) for array in batch]
        loss = tf.function(_make_step(tf, preset)[0], autograph=False)(*placeholders)
        session = tf.compat.v1.Session()
        session.run(tf.compat.v1.global_variables_initializer())
    return lambda: session.run(loss, dict(zip(placeholders, batch, strict=True)))
