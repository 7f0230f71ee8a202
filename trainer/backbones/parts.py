"""What each family's network is put together from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from pipeline.artifacts.backbone_folder import PREPROCESSING
from trainer.backbones.published import Published

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Thaw(NamedTuple):
    """Which weights train."""

    frozen_share: float  # Of the blocks, from the first. The stem is frozen with any share above 0.
    train_batch_norm: bool

    def trains_stem(self) -> bool:
        return self.frozen_share == 0

    def trains_block(self, index: int, count: int) -> bool:
        return index >= round(self.frozen_share * count)


class Features(NamedTuple):
    """Functions, so that only the outputs that are asked for get layers."""

    pooled: Callable[[], Any]  # [batch, width]
    maps: list[Callable[[], Any]]  # Each [batch, rows, columns, width], from the first stage to the last.
    four_blocks: Callable[[], Any]  # [batch, width]: `pooled`, and then `Statistics` of it and three earlier depths.


class Statistics(keras.layers.Layer):
    """Each channel's mean, deviation and maximum over a map. They show textures and small defects."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")

    def call(self, found: tf.Tensor) -> tf.Tensor:
        mean = tf.reduce_mean(found, (1, 2), keepdims=True)
        deviation = tf.sqrt(tf.reduce_mean(tf.square(found - mean), (1, 2)))
        return tf.concat([mean[:, 0, 0], deviation, tf.reduce_max(found, (1, 2))], 1)

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], 3 * shape[3])


class Standardize(keras.layers.Layer):
    """From pixels in 0-1 to the three channels that the backbone was trained on. Grey is spread over all three."""

    def __init__(self, published: Published) -> None:
        super().__init__(dtype="float32")
        timm, transformers = published.settings.get("pretrained_cfg") or {}, published.backbone.settings(PREPROCESSING)
        mean = timm.get("mean") or transformers.get("image_mean") or IMAGENET_MEAN
        deviation = timm.get("std") or transformers.get("image_std") or IMAGENET_DEVIATION
        if transformers.get("do_normalize") is False:
            mean, deviation = 0, 1
        self.mean, self.scale = np.full(3, mean, np.float32), 1 / np.full(3, deviation, np.float32)

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        return (pixels - self.mean) * self.scale

    def compute_output_shape(self, shape: Any) -> Any:
        return (*shape[:-1], 3)
