"""Fits Keras's own layers, and so the networks of keras.applications, to a run that must resume exactly."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.console.command import log, printable
from trainer import randomness
from trainer.model import Model

# Pixels in 0-1 stay below this after any usual standardisation, and pixels in 0-255 do not.
SMALL_PIXELS = 10
SPATIAL_DROPOUTS = (keras.layers.SpatialDropout1D, keras.layers.SpatialDropout2D, keras.layers.SpatialDropout3D)


def adopt(network: keras.layers.Layer) -> None:
    """Changes how the stock layers anywhere inside a built network are called. Its weights stay as they are."""
    for layer in network._flatten_layers():
        if any(type(layer).call is kind.call for kind in (keras.layers.Dropout, *SPATIAL_DROPOUTS)):
            _replace_call(layer, _dropout)
        elif type(layer).__name__ == "StochasticDepth" and ".applications." in type(layer).__module__:
            _replace_call(layer, _stochastic_depth)
        elif type(layer).call is keras.layers.Normalization.call and layer.weights:
            _replace_call(layer, _normalization)


def warn_of_dark_pictures(model: Model) -> None:
    """Warns where a layer that expects pixels in 0-255 gets ours in 0-1. Call it eagerly, once a run.

    It watches one prediction, because a model may scale its pixels anywhere on their way.
    """
    layers = {id(layer): layer for network in model.networks.values() for layer in network._flatten_layers()}
    watched = [layer for layer in layers.values() if _expects_bytes(layer)]
    shape = model.schema.shapes[model.schema.input_field]
    if not watched or len(shape) != 3:
        return
    starved = []

    def watch(layer: Any, call: Callable[..., Any], inputs: Any) -> Any:
        is_picture = len(inputs.shape) == 4 and inputs.shape[-1] in (1, 3)
        if is_picture and tf.executing_eagerly() and np.abs(np.float32(inputs)).max() < SMALL_PIXELS:
            starved.append(layer)
        return call(inputs)

    calls = [layer.call for layer in watched]
    try:
        for layer, call in zip(watched, calls, strict=True):
            vars(layer)["call"] = functools.partial(watch, layer, call)
        model.predict(tf.constant(np.random.default_rng(0).random((2, *shape), np.float32)))
    finally:
        for layer, call in zip(watched, calls, strict=True):
            vars(layer)["call"] = call
    if starved:
        log.warning(
            f"The layer {printable(starved[0].name)} ({type(starved[0]).__name__}) expects pixels in 0-255, but gets "
            "them in 0-1, so its network sees near-black images. Put keras.layers.Rescaling(255.0) before that "
            "network. See docs/backbones.md."
        )


def _expects_bytes(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Rescaling):
        return bool(np.max(np.abs(layer.scale)) < 0.01)  # 1/255, 1/128 and 1/127.5 are in use.
    if isinstance(layer, keras.layers.Normalization) and layer.built and not layer.invert:
        return bool(np.min(layer.adapt_mean.numpy() if layer.weights else layer.input_mean) > SMALL_PIXELS)
    return False


def _replace_call(layer: Any, call: Callable[..., tf.Tensor]) -> None:
    """In place, since Keras cannot put one layer for another in a built network."""
    vars(layer)["call"] = tf.autograph.experimental.do_not_convert(lambda *given, **named: call(layer, *given, **named))


def _dropout(layer: Any, inputs: tf.Tensor, training: Any = None) -> tf.Tensor:
    sides = list(inputs.shape)
    if isinstance(layer, SPATIAL_DROPOUTS):
        channels = 1 if getattr(layer, "data_format", None) == "channels_first" else len(sides) - 1
        sides = [side if axis == channels else 1 for axis, side in enumerate(sides)]
    elif layer.noise_shape is not None:
        wanted = [*[1] * (len(sides) - len(layer.noise_shape)), *layer.noise_shape]
        sides = [given or side for given, side in zip(wanted, sides, strict=True)]
    return _dropped(layer, inputs, training, layer.rate, tuple(sides[1:]))


def _stochastic_depth(layer: Any, inputs: tf.Tensor, training: Any = None) -> tf.Tensor:
    return _dropped(layer, inputs, training, layer.drop_path_rate, (1,) * (len(inputs.shape) - 1))


def _dropped(layer: Any, inputs: tf.Tensor, training: Any, rate: float, mask_shape: tuple[int, ...]) -> tf.Tensor:
    """Every row has its own mask, so that it does not matter which replica the row is on."""
    try:
        random = randomness.current()
    except LookupError:  # Outside a training step there is nothing to resume.
        return type(layer).call(layer, inputs, training=training)
    if not training or not rate:
        return inputs
    examples, rows = random.uniform().shape[0], inputs.shape[0]
    rows_each = rows // examples if rows and examples else 1  # A model may have made several rows of an example.
    kept = tf.reshape(random.uniform((rows_each, *mask_shape)) >= rate, (-1, *mask_shape))
    return inputs * tf.cast(kept, inputs.dtype) * (1 / (1 - rate) if rate < 1 else 0)


def _normalization(layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    """Keras reads this layer's weights once, and would not notice those that a checkpoint puts there later."""
    layer.finalize_state()
    return type(layer).call(layer, inputs)
