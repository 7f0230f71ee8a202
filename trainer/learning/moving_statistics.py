"""Keeps what a forward pass records, such as batch normalisation's moving mean and variance, equal on all replicas.

Left alone, each replica's copy follows its own share of the batch, and a checkpoint holds only the first one's.
"""

import contextlib
from collections.abc import Callable, Iterator

import tensorflow as tf

from trainer.learning.built_model import BuiltModel

Average = Callable[[list[tf.Tensor]], list[tf.Tensor]]  # Takes the mean of each tensor over all replicas.


@contextlib.contextmanager
def shared_statistics(built: BuiltModel, average: Average) -> Iterator[None]:
    """Enter it around one replica's forward pass, inside a tf.function.

    It covers every vector of floats that no optimizer moves. It averages their changes and not their values, so that
    one that the pass left alone stays the same to the last bit.
    """
    trained = {key for _, _, weights in built.groups for key in weights}
    variables = [v for key, v in built.variables.items() if key not in trained and v.shape.rank < 2]
    variables = [variable for variable in variables if variable.dtype.is_floating]
    before = [variable.read_value() for variable in variables]
    yield
    if variables:
        changes = average([variable.read_value() - old for variable, old in zip(variables, before, strict=True)])
        for variable, old, change in zip(variables, before, changes, strict=True):
            variable.assign(old + change)
