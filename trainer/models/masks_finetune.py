"""The decoder of `masks` and its backbone, trained together."""

import keras
import tensorflow as tf

from trainer.backbones.grid import Grid
from trainer.model import Arrays, Update
from trainer.models.masks_decoder import Decoder
from trainer.models.segmenter import Segmenter

SAMPLED_PICTURES = 4


class MasksFinetune(Segmenter):
    def build(self) -> dict[str, keras.Model]:
        settings, shape = self.settings, self.schema.shapes["image"]
        self.class_balance, self.overlap_weight = settings.class_balance, settings.overlap_weight
        self._grid = Grid(settings.backbone, shape)
        self._backbone = self._grid.load(True, settings.frozen_share, settings.train_batch_norm)
        depth, classes = self._grid.depth(self._backbone), len(self.schema.classes)
        self._decoder = Decoder(depth, shape[2], classes, settings.width, settings.dropout)
        return {"backbone": self._backbone, **self._decoder.networks}

    def initialize(self, sample: Arrays) -> None:
        features = self._grid.features(self._backbone, tf.constant(sample["image"][:SAMPLED_PICTURES]))
        self._decoder.initialize(features.numpy(), sample["image"])

    def updates(self) -> list[Update]:
        return [Update("backbone", "loss", self._backbone.trainable_weights), *self._decoder.updates()]

    def scores(self, inputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        features = self._grid.features(self._backbone, inputs, training=training)
        return self._decoder.scores(features, inputs, training=training)
