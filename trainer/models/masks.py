"""A class for every pixel: a light decoder on a backbone, which is frozen or trained with it."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.tasks.classification import choices
from pipeline.tasks.classification.operating_point import by_number
from pipeline.tasks.segmentation import objects
from trainer.layers import Constants
from trainer.model import Arrays, Tensors
from trainer.models.masks_decoder import Decoder
from trainer.models.on_grid import OnFrozenGrid, OnGrid
from trainer.models.segmenter import PREDICTED, Segmenter

MOST_ODDS = 1e12  # By which an operating point can favour a class.


class MasksFinetune(OnGrid, Segmenter):
    operating_keys = ("least_recall",)

    def build(self) -> dict[str, keras.Model]:
        settings, backbone, classes = self.settings, self.load_grid(), len(self.schema.classes)
        self.class_balance, self.overlap_weight = settings.class_balance, settings.overlap_weight
        self.head = Decoder(self.depth, self.seen_shape[2], classes, settings.width, settings.dropout)
        self._recalls = by_number(self.config.operating_point, self.schema.classes)
        self._choices, self.must_calibrate = Constants(odds=(classes,)), bool(self._recalls)
        return backbone | self.head.networks | {"choices": self._choices}

    def scores(self, inputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        return self._joined(self._logits, inputs, tf.float32)

    def losses(self, batch: Tensors) -> Tensors:
        features, pictures, window = self.training_parts(batch, 4)  # The decoder halves the pixels twice.
        mask = tf.cast(batch["mask"], tf.float32)
        for axis, places in enumerate(window, 1):
            mask = tf.gather(mask, places, axis=axis, batch_dims=1)
        return self.pixel_losses(self.head.scores(features, pictures, training=True), mask)

    def predict(self, inputs: tf.Tensor) -> Tensors:
        return {
            PREDICTED: self._joined(
                lambda own: tf.argmax(self._favoured(own), 3, tf.int32)[..., None], inputs, tf.int32
            )
        }

    def soft_predict(self, inputs: tf.Tensor) -> Tensors:
        """Tiles give their classes, since scores for a whole large image would take much memory."""
        return self.predict(inputs) if self.tiling else {PREDICTED: self._favoured(inputs)}

    def calibrated_weights(self) -> list[Any]:
        return [self._choices.odds]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> None:
        """Favours each class that has a least recall, until that share of its objects is found."""
        margins, odds = {label: list[float]() for label in self._recalls}, np.ones(len(self.schema.classes))
        for batch in read_val() if self._recalls else ():
            logits = self.scores(tf.constant(batch[self.schema.input_field]), training=False).numpy()
            for label, found in margins.items():
                for own, mask in zip(logits, batch["mask"], strict=True):
                    found += objects.margins(
                        own[..., label] - np.delete(own, label, 2).max(axis=2), mask[..., 0] == label
                    )
        for label, found in margins.items():
            least = choices.recall_threshold(np.exp(np.minimum(found, 1)), np.arange(len(found)), self._recalls[label])
            odds[label] = np.clip(1 / least, 1, MOST_ODDS)
        self._choices.set(odds=odds)

    def _logits(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.head.scores(*self.parts(inputs), training=False)

    def _favoured(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._logits(inputs) + tf.math.log(tf.convert_to_tensor(self._choices.odds))

    def _joined(self, function: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """Each pixel of a large image comes from the tile whose middle is nearest."""
        if not (tiling := self.tiling):
            return function(inputs)
        tiles, (rows, columns), (height, width) = (
            self.by_tile(function, inputs, dtype),
            (len(tiling.starts(n)) for n in (0, 1)),
            tiling.tile,
        )
        depth = tiles.shape[4]
        laid = tf.transpose(tf.reshape(tiles, (rows, columns, -1, height, width * depth)), (2, 0, 3, 1, 4))
        laid = tf.reshape(laid, (-1, rows * height, columns * width, depth))
        return tf.gather(tf.gather(laid, tiling.joined(0), axis=1), tiling.joined(1), axis=2)


class Masks(OnFrozenGrid, MasksFinetune):
    pass
