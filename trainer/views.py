"""Test-time augmentation: a classifier's answer as the mean over several views of each image."""

from collections.abc import Callable

import tensorflow as tf

from configs.sections.evaluate import Views

PIXELS_PER_SHIFT = 32  # One pixel on CIFAR-10, and as large a share of a larger image.


def averaged(function: Callable[[tf.Tensor], tf.Tensor], pictures: tf.Tensor, views: Views) -> tf.Tensor:
    """`function` is traced once, on all the views as one batch."""
    if views == "none":
        return function(pictures)
    seen, shares = [pictures], [1.0]
    if views == "mirror_and_shift":
        height, width = pictures.shape[1:3]
        down, right = (max(1, side // PIXELS_PER_SHIFT) for side in (height, width))
        padded = tf.pad(pictures, ((0, 0), (down, down), (right, right), (0, 0)), "REFLECT")
        seen, shares = [pictures, padded[:, :height, :width], padded[:, 2 * down :, 2 * right :]], [0.5, 0.25, 0.25]
    unmirrored = tf.concat(seen, 0)
    answers = function(tf.concat([unmirrored, tf.reverse(unmirrored, [2])], 0))
    by_view = tf.reshape(answers, (2 * len(seen), -1, answers.shape[1]))
    return tf.reduce_sum(by_view * (tf.constant(2 * shares)[:, None, None] / 2), 0)
