"""Whether an image is unlike those that a model learned from, by its frozen features."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

NEIGHBOURS = 3
FLAGGED_SHARE = 0.01
# The second distance is a net for what the first misses, such as black frames, so it is kept from adding false alarms.
MARGINS = (1, 1.25)
FAR = 1e30


class Familiarity(keras.layers.Layer):
    """It holds a sample of a fixed size, so that neither shapes nor the export depend on the data."""

    def __init__(self, width: int, pooled_width: int, examples: int, folds: int) -> None:
        super().__init__(dtype="float32")

        def zeros(name: str, *shape: int) -> Any:
            return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)

        self.bank, self.bank_folds = zeros("bank", pooled_width, examples), zeros("bank_folds", max(1, folds), examples)
        self.mean, self.scale, self.limits = zeros("mean", width), zeros("scale", width), zeros("limits", 2)
        self.built = True

    def initialize(self, features: np.ndarray, folds: np.ndarray | None) -> None:
        """`folds` are one-hot."""
        width, size = self.bank.shape
        padding, kept = ((0, 0), (0, max(0, size - len(features)))), features[:size, :width]
        self.bank.assign(np.pad(kept.T / (np.linalg.norm(kept, axis=1) + 1e-12), padding).astype(np.float32))
        if folds is not None:
            self.bank_folds.assign(np.pad(folds[:size].T, padding))
        deviations = features.std(axis=0)
        self.mean.assign(features.mean(axis=0))
        self.scale.assign(1 / (deviations + 0.01 * deviations.mean() + 1e-6))
        self.limits.assign(np.full(2, FAR, np.float32))

    def distances(self, features: tf.Tensor, folds: np.ndarray | None = None) -> tf.Tensor:
        """[batch, 2]: the cosine distance to the nearest examples of other folds, and the mean squared z-score."""
        pooled = features[:, : self.bank.shape[0]]
        pooled *= tf.math.rsqrt(tf.reduce_sum(tf.square(pooled), 1, keepdims=True) + 1e-12)
        cosines = pooled @ tf.convert_to_tensor(self.bank)
        if folds is not None:
            cosines *= 1 - tf.constant(folds) @ tf.convert_to_tensor(self.bank_folds)
        nearest = []
        for _ in range(NEIGHBOURS):  # Every edge format has these ops, and not all have top_k. Equals count once.
            nearest.append(tf.reduce_max(cosines, 1, keepdims=True))
            cosines = tf.where(cosines < nearest[-1], cosines, 0.0)
        z_scores = tf.reduce_mean(tf.square((features - self.mean) * self.scale), 1, keepdims=True)
        return tf.concat([1 - sum(nearest) / NEIGHBOURS, z_scores], 1)

    def is_unfamiliar(self, distances: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(distances - self.limits, 1) > 0

    def choose_limits(self, held_out: np.ndarray) -> None:
        limits = np.quantile(held_out, 1 - FLAGGED_SHARE, axis=0, method="higher") * MARGINS
        self.limits.assign(np.float32(limits + 1e-4))  # Clear of any one example, whatever a runtime's rounding.
