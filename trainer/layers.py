"""Layers that Keras 2.15 and Keras 3 don't share, whose randomness must be Shardline's, or that train faster."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer import randomness
from trainer.kernels import cpu_convolutions


class Conv2D(keras.layers.Conv2D):
    """Keras's, in a faster form while it trains on a CPU."""

    def convolution_op(self, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
        result = cpu_convolutions.faster_form(self, inputs, transposed=False)
        return super().convolution_op(inputs, kernel) if result is None else result


class Conv2DTranspose(keras.layers.Conv2DTranspose):
    """Keras's, in a faster form while it trains on a CPU."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        result = None if self.output_padding else cpu_convolutions.faster_form(self, inputs, transposed=True)
        if result is None:
            return super().call(inputs)
        return self.activation(result + self.bias if self.use_bias else result)


class Dropout(keras.layers.Layer):
    """Use it in place of Keras's. Its mask follows from the seed, the step and the example, so runs resume exactly."""

    def __init__(self, rate: float, **options: Any) -> None:
        super().__init__(**options)
        self.rate = rate

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training or not self.rate:
            return inputs
        kept = randomness.current().uniform(tuple(inputs.shape[1:])) >= self.rate
        return inputs * tf.cast(kept, inputs.dtype) / (1 - self.rate)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


class InstanceNormalization(keras.layers.Layer):
    """Normalises each channel of each image by itself, so that no image affects another."""

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(name="gamma", shape=(shape[-1],), initializer="ones")
        self.beta = self.add_weight(name="beta", shape=(shape[-1],), initializer="zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        values = tf.cast(inputs, tf.float32)  # bfloat16 is too coarse for a variance.
        gamma, beta = (tf.cast(tf.convert_to_tensor(weight), tf.float32) for weight in (self.gamma, self.beta))
        centred = values - tf.reduce_mean(values, (1, 2), keepdims=True)
        scale = gamma * tf.math.rsqrt(tf.reduce_mean(centred * centred, (1, 2), keepdims=True) + 1e-5)
        return tf.cast(centred * scale + beta, inputs.dtype)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


class Constants(keras.layers.Layer):
    """Weights of these shapes, by name, that are set and not learned."""

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        super().__init__(dtype="float32")
        for name, shape in shapes.items():
            setattr(self, name, self.add_weight(name=name, shape=shape, initializer="ones", trainable=False))
        self.built = True

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            getattr(self, name).assign(np.broadcast_to(np.float32(value), getattr(self, name).shape))
