"""A pretrained backbone and a linear head, trained together."""

import keras

from trainer import backbones
from trainer.model import Update
from trainer.models.photo_classifier import PhotoClassifier


class PhotosFinetune(PhotoClassifier):
    def network(self, image_shape: tuple[int, ...], class_count: int) -> keras.Model:
        settings = self.settings
        self._backbone = backbones.load(
            settings.backbone,
            image_shape,
            trainable=True,
            frozen_share=settings.frozen_share,
            train_batch_norm=settings.train_batch_norm,
        )
        # Each family's features have a scale of their own, and one learning rate must suit them all.
        normalize = keras.layers.LayerNormalization(center=False, scale=False, dtype="float32")
        # From zero, the head sends the backbone no gradient until it has learned something itself.
        self._head = keras.layers.Dense(class_count, kernel_initializer="zeros", dtype="float32")
        return keras.Sequential([keras.Input(image_shape), self._backbone, normalize, self._head])

    def updates(self) -> list[Update]:
        parts = {"backbone": self._backbone, "head": self._head}
        return [Update(name, "loss", part.trainable_weights) for name, part in parts.items()]
