"""Bilinear resizing that can be trained through on any device."""

import numpy as np
import tensorflow as tf


def resized(maps: tf.Tensor, size: tuple[int, ...], *, training: bool) -> tf.Tensor:
    """As tf.image.resize, in the maps' own type. In training it is two products, as XLA lacks that op's gradient."""
    _, height, width, channels = maps.shape
    if (height, width) == tuple(size):
        return maps
    if not training:
        return tf.cast(tf.image.resize(maps, size), maps.dtype)
    across, down = (tf.cast(_mixing(old, new), maps.dtype) for old, new in ((width, size[1]), (height, size[0])))
    wide = tf.reshape(tf.matmul(across, maps), (-1, height, size[1] * channels))
    return tf.reshape(tf.matmul(down, wide), (-1, *size, channels))


def _mixing(old: int, new: int) -> np.ndarray:
    """[new, old]: how much of each old place goes into each new one."""
    centres = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
    return np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old))).astype(np.float32)
