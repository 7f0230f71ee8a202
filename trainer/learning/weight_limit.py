"""Refuses a model that is too large for this machine, before the weight that would not fit is allocated."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from configs.errors import InputError
from pipeline.machines.capacity import usable_bytes

# Four bytes in the model, four in the checkpoint that is read or written, and four in the trainer's copy or the export.
BYTES_PER_WEIGHT = 12


@contextlib.contextmanager
def limited_weights() -> Iterator[None]:
    """Enter it while a model is built. `add_weight` is the one place where both Keras versions know a size in time."""
    add_weight, memory, total = keras.layers.Layer.add_weight, usable_bytes(), 0

    def counting(layer: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal total
        given = (value for value in arguments if isinstance(value, tuple | list | tf.TensorShape))
        shape = options.get("shape", next(given, None))
        total += 0 if shape is None else math.prod(shape)
        if total * BYTES_PER_WEIGHT > memory:
            raise InputError(
                f"The model has at least {total:,} weights, which need {total * BYTES_PER_WEIGHT / 2**30:,.1f} GiB, "
                f"and this machine offers {memory / 2**30:,.1f} GiB. Lower its widths, or data.size."
            )
        return add_weight(layer, *arguments, **options)

    with mock.patch.object(keras.layers.Layer, "add_weight", counting):
        yield
