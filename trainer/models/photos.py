"""Logistic regression on a frozen backbone's features. Several heads learn side by side, and val picks one."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer import backbones
from trainer.model import FEATURES, Arrays, FrozenFeatureModel, Tensors
from trainer.models.photo_classifier import PhotoClassifier

# Each penalty is tried on the features as they are, and on features whitened halfway, which suits classes that
# differ in small things. These are the powers of a direction's variance that it is divided by.
WHITENINGS = (0, 0.25)
VARIANCE_FLOOR = 0.3  # Of the mean variance. It keeps whitening from blowing up directions that hold only noise.


class _Heads(keras.layers.Layer):
    """Linear heads over whitened features, in which one learning rate suits every direction."""

    def __init__(self, width: int, heads: int, classes: int) -> None:
        super().__init__(dtype="float32", name="heads")  # TensorFlow cannot export a name that starts with "_".

        def zeros(name: str, *shape: int, trainable: bool = False) -> Any:
            return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=trainable)

        self.kernel = zeros("kernel", width, heads, classes, trainable=True)
        self.bias = zeros("bias", heads, classes, trainable=True)
        self.mean, self.whitening = zeros("mean", width), zeros("whitening", width, width)
        self.penalties = zeros("penalties", width, heads)
        self.choice, self.examples = zeros("choice", heads), zeros("examples", 1)
        self.built = True

    def all_logits(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, head, class]"""
        width, heads, classes = self.kernel.shape
        centred, kernel = features - self.mean, tf.reshape(self.kernel, (width, heads * classes))
        whitening = tf.convert_to_tensor(self.whitening)
        is_narrow = heads * classes < (features.shape[0] or 0)  # Whichever order multiplies less.
        logits = centred @ (whitening @ kernel) if is_narrow else centred @ whitening @ kernel
        return tf.reshape(logits, (-1, heads, classes)) + self.bias

    def chosen_logits(self, features: tf.Tensor) -> tf.Tensor:
        choice = tf.convert_to_tensor(self.choice)[:, None]
        whitened = (features - self.mean) @ tf.convert_to_tensor(self.whitening)
        return whitened @ tf.reduce_sum(choice * self.kernel, axis=1) + tf.reduce_sum(choice * self.bias, axis=0)

    def penalty(self) -> tf.Tensor:
        """[head]. It is a prior, so it weighs less as the examples grow in number."""
        squares = tf.reduce_sum(tf.square(tf.convert_to_tensor(self.kernel)), axis=2)
        return tf.reduce_sum(squares * self.penalties, axis=0) / (2 * tf.convert_to_tensor(self.examples))


class Photos(PhotoClassifier, FrozenFeatureModel):
    def network(self, image_shape: tuple[int, ...], class_count: int) -> keras.Model:
        return backbones.load(self.settings.backbone, image_shape)

    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        return self.networks["backbone"](pictures, training=False)

    @property
    def feature_width(self) -> int:
        return int(self._heads.mean.shape[0])

    def initialize(self, sample: Arrays) -> None:
        features = sample[FEATURES].astype(np.float64)
        mean = features.mean(axis=0)
        variances, directions = np.linalg.eigh((features - mean).T @ (features - mean) / len(features))
        variances = np.maximum(variances, 1e-12)
        floored = variances + VARIANCE_FLOOR * variances.mean()
        # A head's penalty is on the weights that it would have over features of its own whitening and of length 1.
        penalties = [
            penalty * floored ** (2 * power - 1) * np.sum(variances * floored ** (-2 * power))
            for power in WHITENINGS
            for penalty in self.settings.penalties
        ]
        heads = self._heads
        for weight, value in (
            (heads.mean, mean),
            (heads.whitening, directions / np.sqrt(floored)),
            (heads.penalties, np.transpose(penalties)),
            (heads.choice, np.eye(len(penalties))[len(self.settings.penalties) // 2]),  # Unless val picks another.
        ):
            weight.assign(value.astype(np.float32))

    def weigh_classes(self, counts: np.ndarray, examples: int) -> None:
        super().weigh_classes(counts, examples)
        self._heads.examples.assign(np.array([examples], np.float32))

    def losses(self, batch: Tensors) -> Tensors:
        losses = self._weighted_losses(batch, self._heads.all_logits(batch[FEATURES]))
        return {"loss": tf.reduce_mean(tf.reduce_mean(losses, axis=0) + self._heads.penalty())}

    def calibrated_weights(self) -> list[Any]:
        return [self._heads.choice, *super().calibrated_weights()]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> None:
        """By the loss, which a small val measures far better than it does accuracy."""
        totals = np.zeros(self._heads.choice.shape[0])
        for batch in read_val():
            totals += self._weighted_losses(batch, self._heads.all_logits(tf.constant(batch[FEATURES]))).numpy().sum(0)
        self._heads.choice.assign(np.eye(len(totals), dtype=np.float32)[totals.argmin()])
        super().calibrate(read_val)

    def _networks(self) -> dict[str, keras.Model]:
        shape, classes = self.schema.shapes[self.schema.input_field], len(self.schema.classes)
        frozen = {} if self.takes_features else {"backbone": self.network(shape, classes)}
        width = shape[0] if self.takes_features else frozen["backbone"].output_shape[-1]
        self._heads = _Heads(width, len(WHITENINGS) * len(self.settings.penalties), classes)
        return {**frozen, "heads": self._heads}

    def _predicted_logits(self, inputs: tf.Tensor) -> tf.Tensor:
        """The heads are linear, so stored features that are a mean over the views give the mean of their logits."""
        return self._logits(inputs, training=False) if self.takes_features else super()._predicted_logits(inputs)

    def _logits(self, images: tf.Tensor, *, training: bool) -> tf.Tensor:
        return self._heads.chosen_logits(images if self.takes_features else self.frozen_features(images))
