"""What the light networks on a grid of features share: the scaling of their inputs, and their kinds of layer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer import augment, randomness
from trainer.layers import Conv2D
from trainer.model import Update

VARIANCE_FLOOR = 0.25  # Of the mean variance, so that a channel that was still in the sample is not blown up.

Flips = Sequence[tuple[int, tf.Tensor]]  # An axis, and which examples are mirrored along it.


class ChannelScale(keras.layers.Layer):
    def __init__(self, depth: int) -> None:
        super().__init__(dtype="float32")
        self.mean = self.add_weight(name="mean", shape=(depth,), initializer="zeros", trainable=False)
        self.scale = self.add_weight(name="scale", shape=(depth,), initializer="ones", trainable=False)
        self.built = True

    def fit(self, sample: np.ndarray) -> None:
        rows = sample.reshape(-1, sample.shape[-1]).astype(np.float64)
        variances = rows.var(axis=0)
        self.mean.assign(rows.mean(axis=0).astype(np.float32))
        self.scale.assign(((variances + VARIANCE_FLOOR * variances.mean() + 1e-8) ** -0.5).astype(np.float32))


class GridHead:
    """It takes any size, so it can learn from windows and predict on whole images."""

    last_layers: tuple[str, ...]  # The networks that no normalisation follows.

    def __init__(self, depth: int, channels: int, dropout: float) -> None:
        self._dropout = dropout
        self.networks: dict[str, Any] = {"feature_scale": ChannelScale(depth), "pixel_scale": ChannelScale(channels)}

    def initialize(self, features: np.ndarray, pictures: np.ndarray) -> None:
        self.networks["feature_scale"].fit(features)
        self.networks["pixel_scale"].fit(pictures)

    def updates(self) -> list[Update]:
        """The filters are the kernels that a normalisation follows."""
        weights = [(name, own) for name, network in self.networks.items() for own in network.trainable_weights]
        filters = [own for name, own in weights if len(own.shape) == 4 and name not in self.last_layers]
        others = [own for name, own in weights if len(own.shape) < 4 or name in self.last_layers]
        return [Update("filters", "loss", filters), Update("head", "loss", others)]

    def cells(
        self, features: tf.Tensor, pictures: tf.Tensor, *, training: bool, flips: Flips = ()
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The features through the network `cells`, and the scaled pixels."""
        of_features, of_pixels = self.networks["feature_scale"], self.networks["pixel_scale"]
        scale = tf.convert_to_tensor(of_features.scale)
        if training and self._dropout:  # Of whole channels, as neighbouring cells would give a lone value away.
            kept = randomness.current().uniform((1, 1, features.shape[3])) >= self._dropout
            scale *= tf.cast(kept, tf.float32) / (1 - self._dropout)
        projection, norm, activation = self.networks["cells"].layers
        cells, pictures = (
            projection((features - of_features.mean) * scale),
            (pictures - of_pixels.mean) * of_pixels.scale,
        )
        for axis, chosen in flips:
            # A mirrored patch has other features, which are not stored. So the projection learns to put what tells
            # one side from the other in every fourth channel, whose sign is turned.
            signs = tf.cast(np.where(np.arange(cells.shape[3]) % 4 == axis, -1, 1), cells.dtype)
            cells = tf.where(chosen[:, None, None, None], tf.reverse(cells, [axis]) * signs, cells)
            pictures = augment.flip(pictures, chosen, vertical=axis == 1)
        return activation(norm(cells, training=training)), pictures

    def through(self, name: str, *inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return self.networks[name](tf.concat(inputs, axis=3), training=training)


def units(depth: int, *convolutions: tuple[int, int, int]) -> keras.Model:
    """Each is (filters, side, stride), with batch norm and ReLU after it."""
    layers = [keras.Input((None, None, depth))]
    for filters, side, stride in convolutions:
        convolution = Conv2D(filters, side, stride, "same", use_bias=False, kernel_initializer="he_normal")
        layers += [convolution, keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
    return keras.Sequential(layers)


def last_layer(depth: int, outputs: int) -> keras.Model:
    return keras.Sequential(
        [keras.Input((None, None, depth)), Conv2D(outputs, 1, kernel_initializer="zeros", dtype="float32")]
    )
