"""From a backbone's coarse features to a score for each class at each pixel.

The features say what is there, and a thin branch from the pixels says just where its edges are.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer import randomness
from trainer.kernels.resizing import resized
from trainer.layers import Conv2D
from trainer.model import Update

VARIANCE_FLOOR = 0.25  # Of the mean variance, so that a channel that was still in the sample is not blown up.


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


class Decoder:
    """It takes any size, so it can learn from windows and predict on whole images."""

    def __init__(self, depth: int, channels: int, class_count: int, width: int, dropout: float) -> None:
        self._dropout, thin = dropout, width // 2
        head = Conv2D(4 * class_count, 1, kernel_initializer="zeros", dtype="float32")
        self.networks: dict[str, Any] = {
            "feature_scale": ChannelScale(depth),
            "pixel_scale": ChannelScale(channels),
            "cells": _units(depth, (4 * width, 1, 1)),
            "neighbours": _units(4 * width, (4 * width, 3, 1)),
            "corners": _units(4 * width, (8 * width, 1, 1)),
            "context": _units(2 * width, (width, 3, 1)),
            "half_pixels": _units(channels, (thin, 4, 2)),
            "quarter_pixels": _units(thin, (width, 4, 2)),
            "quarter": _units(2 * width, (width, 3, 1), (width, 3, 1)),
            "half": _units(width + thin, (thin, 3, 1)),
            "head": keras.Sequential([keras.Input((None, None, width + thin)), head]),
        }

    def initialize(self, features: np.ndarray, pictures: np.ndarray) -> None:
        self.networks["feature_scale"].fit(features)
        self.networks["pixel_scale"].fit(pictures)

    def updates(self) -> list[Update]:
        """The filters are the kernels that a normalisation follows."""
        weights = [weight for network in self.networks.values() for weight in network.trainable_weights]
        last = self.networks["head"].layers[-1].kernel
        filters = [weight for weight in weights if len(weight.shape) == 4 and weight is not last]
        others = [weight for weight in weights if len(weight.shape) < 4 or weight is last]
        return [Update("filters", "loss", filters), Update("head", "loss", others)]

    def scores(self, features: tf.Tensor, pictures: tf.Tensor, *, training: bool) -> tf.Tensor:
        def through(name: str, *inputs: tf.Tensor) -> tf.Tensor:
            return self.networks[name](tf.concat(inputs, axis=3), training=training)

        of_features, of_pixels = self.networks["feature_scale"], self.networks["pixel_scale"]
        scale = tf.convert_to_tensor(of_features.scale)
        if training and self._dropout:  # Of whole channels, as neighbouring cells would give a lone value away.
            kept = randomness.current().uniform((1, 1, features.shape[3])) >= self._dropout
            scale *= tf.cast(kept, tf.float32) / (1 - self._dropout)
        cells = through("cells", (features - of_features.mean) * scale)
        cells += through("neighbours", cells)
        # A cell's features also tell where in it a thing lies, so each of its four corners gets its own.
        context = through("context", tf.nn.depth_to_space(through("corners", cells), 2))

        half = through("half_pixels", (pictures - of_pixels.mean) * of_pixels.scale)
        quarter = through("quarter_pixels", half)
        quarter = through("quarter", resized(context, quarter.shape[1:3], training=training), quarter)
        enlarged = resized(quarter, half.shape[1:3], training=training)
        logits = tf.nn.depth_to_space(through("head", enlarged, through("half", enlarged, half)), 2)
        height, width = pictures.shape[1:3]
        return logits[:, :height, :width] if height % 2 or width % 2 else logits


def _units(depth: int, *convolutions: tuple[int, int, int]) -> keras.Model:
    """Each is (filters, side, stride), with batch norm and ReLU after it."""
    layers = [keras.Input((None, None, depth))]
    for filters, side, stride in convolutions:
        convolution = Conv2D(filters, side, stride, "same", use_bias=False, kernel_initializer="he_normal")
        layers += [convolution, keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
    return keras.Sequential(layers)
