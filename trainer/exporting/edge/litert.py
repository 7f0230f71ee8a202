"""LiteRT files: one example at the model's size, float32 in and out, with pixels in 0-1."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from configs.errors import InputError
from pipeline.console.command import hidden_stderr
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

Runner = Callable[[np.ndarray], Arrays]  # Of one example, as a batch of one.


def convert(built: BuiltModel, calibration: np.ndarray | None = None, *, quantized: bool = False) -> bytes:
    """`quantized` makes the weights int8. `calibration`, a batch of inputs, makes weights and activations int8."""
    spec = tf.TensorSpec((1, *built.schema.shapes[built.schema.input_field]), name="input")
    stretch = functools.partial(built.schema.input.stretch, clip=tf.clip_by_value)
    traced = tf.function(lambda input: built.model.predict(stretch(input)), autograph=False).get_concrete_function(spec)
    with tempfile.TemporaryDirectory() as scratch, hidden_stderr(), contextlib.redirect_stdout(io.StringIO()):
        # Frozen first: the converter cannot fold Keras 3's variables into constants by itself.
        frozen, names = convert_variables_to_constants_v2(traced), sorted(traced.structured_outputs)
        named = tf.function(lambda input: dict(zip(names, frozen(input), strict=True)), autograph=False)
        tf.saved_model.save(tf.Module(), scratch, named.get_concrete_function(spec))
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantized or calibration is not None else []
        if calibration is not None:
            converter.representative_dataset = lambda: ([example[None]] for example in calibration)
        try:
            return bytes(converter.convert())
        except Exception as error:  # The converter's error class is private.
            cause = str(error).strip().splitlines()[0][:300]
            raise InputError(f"LiteRT cannot convert this model: {cause}. Export it as saved_model only.") from None


def load(content: bytes) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    with hidden_stderr():
        interpreter = Interpreter(model_content=content)
        interpreter.allocate_tensors()
    run = interpreter.get_signature_runner()
    return lambda example: run(input=example)
