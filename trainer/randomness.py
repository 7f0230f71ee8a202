"""Random numbers as a hash of counters, so that they don't depend on the engine, XLA or the number of replicas.

TensorFlow's own stateless ops give different numbers with and without XLA; integer arithmetic does not.
None of it is in int32, which TensorFlow would do on the host even when the step runs on a GPU.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

# What a hash is for, so that equal counters give unrelated numbers.
SHARD_ORDER, EXAMPLE_ORDER, EXAMPLE_KEY, FLIP_PARITY, AUGMENTATION, MODEL = range(6)

_in_use: contextvars.ContextVar["Random"] = contextvars.ContextVar("random")


def hash32(*counters: Any) -> Any:
    """A uint32 for each broadcast combination of integers: a tensor if any is one, else a NumPy array."""
    state = np.uint32(0x9E3779B9)
    with np.errstate(over="ignore"):
        for counter in counters:
            word = tf.cast(counter, tf.uint32) if tf.is_tensor(counter) else np.asarray(counter).astype(np.uint32)
            state = _mix(word + state if tf.is_tensor(word) else state + word)
    return state


def _mix(word: Any) -> Any:
    """An invertible scramble, with the constants of Chris Wellons's lowbias32."""
    ops = (tf.bitwise.bitwise_xor, tf.bitwise.right_shift) if tf.is_tensor(word) else (np.bitwise_xor, np.right_shift)
    xor, shift = ops
    for bits, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        word = xor(word, shift(word, np.uint32(bits))) * np.uint32(factor)
    return xor(word, shift(word, np.uint32(16)))


def example_keys(seed: int, step: Any, places: Any) -> tf.Tensor:
    """One int32 per example, from the seed, the step and its place in the global batch."""
    return tf.bitcast(hash32(EXAMPLE_KEY, seed, step, tf.convert_to_tensor(places)), tf.int32)


class Random:
    """Draws for a batch, a row per example. Each call draws anew, so the order of calls must not vary."""

    def __init__(self, keys: tf.Tensor, purpose: int = AUGMENTATION) -> None:
        self._keys = tf.bitcast(keys, tf.uint32)
        self._purpose = purpose
        self._draws = 0

    def uniform(self, shape: tuple[int, ...] = (), low: float = 0, high: float = 1) -> tf.Tensor:
        """float32 in [low, high), of shape [batch, *shape]."""
        self._draws += 1
        rows = hash32(self._purpose, self._draws, self._keys)
        words = _mix(rows[:, None] + hash32(tf.range(math.prod(shape), dtype=tf.int64))[None, :])
        # The top 24 bits, which a float32 holds exactly.
        unit = tf.cast(tf.bitcast(tf.bitwise.right_shift(words, np.uint32(8)), tf.int32), tf.float32) * 2.0**-24
        return tf.reshape(low + unit * (high - low), (-1, *shape))

    def integers(self, low: int, high: int) -> tf.Tensor:
        """int32 from low to high, both included, of shape [batch]."""
        return tf.cast(low + tf.cast(self.uniform(high=high - low + 1), tf.int64), tf.int32)

    def coins(self) -> tf.Tensor:
        return self.uniform() < 0.5


@contextlib.contextmanager
def using(random: Random) -> Iterator[None]:
    """Lends a step's draws to layers deep inside a Keras network."""
    token = _in_use.set(random)
    try:
        yield
    finally:
        _in_use.reset(token)


def current() -> Random:
    """The draws of the training step that is being built."""
    return _in_use.get()
