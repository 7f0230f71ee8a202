"""Changes of colour, defined as in torchvision.

Each takes one plane a channel, [batch, height, width] in 0-1, and an amount per example, [batch, 1, 1].
"""

import tensorflow as tf

Planes = list[tf.Tensor]

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601.


def brighten(planes: Planes, amount: tf.Tensor) -> Planes:
    return _away_from(0.0, planes, amount)


def stretch_contrast(planes: Planes, amount: tf.Tensor) -> Planes:
    return _away_from(tf.reduce_mean(_grey(planes), (1, 2), keepdims=True), planes, amount)


def saturate(planes: Planes, amount: tf.Tensor) -> Planes:
    return _away_from(_grey(planes), planes, amount)


def turn_hue(planes: Planes, amount: tf.Tensor) -> Planes:
    """Turns HSV's hue by a share of a full turn. Each pixel keeps its largest and its smallest value."""
    red, green, blue = planes
    most = tf.maximum(tf.maximum(red, green), blue)
    chroma = most - tf.minimum(tf.minimum(red, green), blue)
    # In sixths of a turn, red lies at 0, green at 2 and blue at 4.
    off_red = tf.where(tf.equal(most, green), 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = tf.where(tf.equal(most, red), green - blue, off_red) / tf.maximum(chroma, 1e-12) + 6 * amount

    def plane(own_sixths: int) -> tf.Tensor:
        """Full within one sixth of its own hue, and least from two sixths away."""
        away = sixths - own_sixths
        return most - chroma * tf.clip_by_value(tf.abs(away - 6 * tf.floor(away / 6 + 0.5)) - 1, 0, 1)

    return [plane(0), plane(2), plane(4)]


def _grey(planes: Planes) -> tf.Tensor:
    return planes[0] if len(planes) == 1 else LUMA[0] * planes[0] + LUMA[1] * planes[1] + LUMA[2] * planes[2]


def _away_from(centre: tf.Tensor | float, planes: Planes, amount: tf.Tensor) -> Planes:
    offset = centre * (1 - amount)
    return [tf.clip_by_value(plane * amount + offset, 0, 1) for plane in planes]
