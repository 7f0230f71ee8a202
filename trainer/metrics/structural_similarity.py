"""SSIM (Wang et al., 2004). tf.image.ssim gives the same numbers, but through shapes that are not static."""

import numpy as np
import tensorflow as tf

WINDOW_SIDE, WINDOW_DEVIATION = 11, 1.5
MEAN_FLOOR, VARIANCE_FLOOR = 0.01**2, 0.03**2


def structural_similarity(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """One value per example, for [batch, height, width, channels] in 0-1."""
    side = min(WINDOW_SIDE, *first.shape[1:3])
    bell = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / WINDOW_DEVIATION) ** 2)
    column = np.tile((bell / bell.sum()).astype(np.float32)[:, None, None, None], (1, 1, first.shape[3], 1))

    def local_mean(images: tf.Tensor) -> tf.Tensor:
        for window in (column, column.swapaxes(0, 1)):
            images = tf.nn.depthwise_conv2d(images, window, (1, 1, 1, 1), "VALID")
        return images

    means = local_mean(first), local_mean(second)
    product, squares = means[0] * means[1], means[0] ** 2 + means[1] ** 2
    covariance = local_mean(first * second) - product
    variances = local_mean(first * first + second * second) - squares
    brightness = (2 * product + MEAN_FLOOR) / (squares + MEAN_FLOOR)
    return tf.reduce_mean(brightness * (2 * covariance + VARIANCE_FLOOR) / (variances + VARIANCE_FLOOR), (1, 2, 3))
