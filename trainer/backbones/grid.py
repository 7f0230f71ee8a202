"""Early, middle and late features of any backbone on one grid, for models that say something of every pixel."""

import keras
import tensorflow as tf

from pipeline.artifacts import pretrained
from trainer import backbones
from trainer.backbones.published import Published
from trainer.kernels.resizing import resized

RESNET_CELL = 16  # The stride of its third stage.


class Grid:
    """A cell is about one patch of DINOv2, or 16 pixels for a ResNet. The cells cover the image exactly."""

    def __init__(self, name: str, image_shape: tuple[int, ...], *, is_single: bool = False) -> None:
        """`is_single` takes one map: the last of DINOv2, and of a ResNet the one that has the cell's stride."""
        published = Published(pretrained.find(name))
        if published.backbone.family == "resnet":
            cell, self._maps = RESNET_CELL, [2] if is_single else [1, 2, 3]
        else:
            cell, blocks = published.count("patch_size", 14), published.count("num_hidden_layers", 12)
            self._maps = [max(0, blocks * third // 3 - 1) for third in ([3] if is_single else [1, 2, 3])]
        self._name, self._channels = name, image_shape[2]
        self.size = rows, columns = max(1, round(image_shape[0] / cell)), max(1, round(image_shape[1] / cell))
        self._seen_size = rows * cell, columns * cell

    def load(self, trainable: bool = False, frozen_share: float = 0, train_batch_norm: bool = False) -> keras.Model:
        shape, maps = (*self._seen_size, self._channels), sorted(set(self._maps))
        return backbones.load(self._name, shape, trainable, frozen_share, train_batch_norm, maps=maps)

    def depth(self, network: keras.Model) -> int:
        return sum(int(output.shape[-1]) for output in network.outputs)

    def features(self, network: keras.Model, pictures: tf.Tensor, *, training: bool = False) -> tf.Tensor:
        """[batch, rows, columns, depth], through a network from `load`."""
        maps = tf.nest.flatten(network(resized(pictures, self._seen_size, training=training), training=training))
        return tf.concat([resized(found, self.size, training=training) for found in maps], axis=3)
