"""Sums in a fixed order, which exact resume needs on a CPU.

TensorFlow's AddN starts from whichever term's memory is free to reuse, and that depends on its threads' timing. With
three terms or more, the rounding then differs from run to run.

So it does where max pooling's windows overlap. In a loop, its gradient gets oneDNN's kernel or TensorFlow's own by
where the graph's nodes happen to lie in memory, and the two add in different orders.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop


def add(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    # The check of the shape costs nothing, and keeps the graph optimizer from joining the sums into an AddN again.
    return functools.reduce(lambda total, term: tf.ensure_shape(total + term, total.shape), terms)


@contextlib.contextmanager
def in_gradients(is_wanted: bool) -> Iterator[None]:
    """A tape adds up the gradients of a tensor that is used several times. It has no public way to say how."""
    usual = backprop._default_vspace

    def aggregate(gradients: list[Any]) -> Any:
        # Two terms are at risk too, since the graph optimizer joins one sum to the next.
        is_at_risk = is_wanted and all(isinstance(term, tf.Tensor) for term in gradients)
        return add(gradients) if is_at_risk else usual.aggregate_fn(gradients)

    def differentiate(name: str, attributes: Any, count: int, inputs: Any, outputs: Any, *others: Any) -> Any:
        if is_wanted and name == "MaxPool":  # oneDNN takes only a gradient that reads straight from its pooling.
            outputs = [tf.ensure_shape(output, output.shape) for output in outputs]
        return backprop._gradient_function(name, attributes, count, inputs, outputs, *others)

    pywrap_tfe.TFE_Py_RegisterVSpace(usual._replace(aggregate_fn=aggregate))
    pywrap_tfe.TFE_Py_RegisterGradientFunction(differentiate)
    try:
        yield
    finally:
        pywrap_tfe.TFE_Py_RegisterVSpace(usual)
        pywrap_tfe.TFE_Py_RegisterGradientFunction(backprop._gradient_function)
