"""Linear heads on frozen features. Several learn side by side, and each has a copy for every fold."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

VARIANCE_FLOOR = 0.3  # Of the mean variance. It keeps whitening from blowing up directions that hold only noise.


class Heads(keras.layers.Layer):
    """They work on whitened features, in which one learning rate suits every direction."""

    def __init__(self, width: int, rank: int, heads: int, outputs: int, copies: int) -> None:
        """With a `rank` below the `width`, features are standardised, and only their main directions are kept."""
        super().__init__(dtype="float32")

        def zeros(name: str, *shape: int, trainable: bool = False) -> Any:
            return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=trainable)

        self.kernel = zeros("kernel", rank, heads, outputs, trainable=True)
        self.bias = zeros("bias", heads, outputs, trainable=True)
        self.mean, self.whitening = zeros("mean", width), zeros("whitening", width, rank)
        self.penalties = zeros("penalties", rank, heads)
        self.choice, self.examples = zeros("choice", heads), zeros("examples", 1)
        self.has_copies = copies > 0
        if copies:  # Apart, so that an export leaves them behind.
            self.fold_kernel = zeros("fold_kernel", rank, copies * heads, outputs, trainable=True)
            self.fold_bias = zeros("fold_bias", copies * heads, outputs, trainable=True)
        self.built = True

    def initialize(self, sample: np.ndarray, powers: Sequence[float], penalties: Sequence[float]) -> None:
        """A head for each penalty, on directions that are divided by each power of their variance."""
        (width, rank), mean = self.whitening.shape, sample[:, : self.mean.shape[0]].mean(axis=0, dtype=np.float64)
        centred, scale = sample[:, :width] - mean, np.ones(width)
        if rank < width:
            deviations = centred.std(axis=0)
            scale /= deviations + 0.01 * deviations.mean() + 1e-12
        variances, directions = _principal(centred * scale, rank)
        floored = variances + VARIANCE_FLOOR * variances.mean()
        # A head's penalty is on the weights that it would have over features of its own whitening and of length 1.
        by_head = [
            penalty * floored ** (2 * power - 1) * np.sum(variances * floored ** (-2 * power))
            for power in powers
            for penalty in penalties
        ]
        self.mean.assign(np.float32(mean))
        self.whitening.assign(np.float32(scale[:, None] * directions / np.sqrt(floored)))
        self.penalties.assign(np.float32(by_head).T)

    def all_logits(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, copy, head, output]. The first copy learns from everything."""
        (kernel, bias), centred = self._joined(), self._centred(features)
        kernel, whitening = tf.reshape(kernel, (kernel.shape[0], -1)), tf.convert_to_tensor(self.whitening)
        batch, (rank, columns) = features.shape[0] or 0, kernel.shape
        is_narrow = 2 * columns * (batch + rank) < batch * rank  # Whichever multiplies less, with its gradient.
        logits = centred @ (whitening @ kernel) if is_narrow else centred @ whitening @ kernel
        copies = bias.shape[0] // self.bias.shape[0]
        return tf.reshape(logits + tf.reshape(bias, [-1]), (-1, copies, *self.bias.shape))

    def chosen_logits(self, features: tf.Tensor) -> tf.Tensor:
        choice = tf.convert_to_tensor(self.choice)[:, None]
        whitened = self._centred(features) @ tf.convert_to_tensor(self.whitening)
        return whitened @ tf.reduce_sum(choice * self.kernel, axis=1) + tf.reduce_sum(choice * self.bias, axis=0)

    def penalty(self) -> tf.Tensor:
        """[copy, head]. It is a prior, so it weighs less as the examples grow in number."""
        rank, heads = self.penalties.shape
        squares = tf.reshape(tf.reduce_sum(tf.square(self._joined()[0]), axis=2), (rank, -1, heads))
        by_head = tf.reduce_sum(squares * tf.convert_to_tensor(self.penalties)[:, None], axis=0)
        return by_head / (2 * tf.convert_to_tensor(self.examples))

    def _centred(self, features: tf.Tensor) -> tf.Tensor:
        return features[:, : self.mean.shape[0]] - self.mean

    def _joined(self) -> tuple[tf.Tensor, tf.Tensor]:
        kernel, bias = map(tf.convert_to_tensor, (self.kernel, self.bias))
        if not self.has_copies:
            return kernel, bias
        return tf.concat([kernel, self.fold_kernel], 1), tf.concat([bias, self.fold_bias], 0)


def _principal(centred: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The `rank` largest variances, and their directions as columns. Where there are fewer, the rest are zeros."""
    count, width = centred.shape
    if rank == width or count >= width:
        variances, directions = np.linalg.eigh(centred.T @ centred / count)
    else:  # The examples' products are the smaller matrix.
        variances, mixes = (part[..., -rank:] for part in np.linalg.eigh(centred @ centred.T / count))
        is_real = variances > 1e-9 * variances.max()
        directions = centred.T @ mixes * is_real / np.sqrt(count * np.maximum(variances, 1e-30))
    missing = max(0, rank - len(variances))
    return np.pad(variances[-rank:], (missing, 0)).clip(1e-12), np.pad(directions[:, -rank:], ((0, 0), (missing, 0)))
