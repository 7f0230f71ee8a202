"""Brings pictures to the model's size inside a graph, as pipeline.formats.images.fit does outside one."""

from collections.abc import Callable

import tensorflow as tf

from pipeline.dataset import Schema
from pipeline.formats.images import LUMA


def to_model_size(
    images: tf.Tensor, shape: tuple[int, ...], interpolation: str = "bilinear", how: str = "stretch"
) -> tf.Tensor:
    """Floats of [batch, any height, any width, channels] to `shape`'s height and width."""
    if interpolation == "nearest":
        return _picked(images, shape, how, _as_pillow_picks)
    images = _centre(images, shape) if how == "crop" else images
    is_same = tf.reduce_all(tf.equal(tf.shape(images)[1:3], shape[:2]))
    fitted = tf.cond(is_same, lambda: images, lambda: tf.image.resize(images, shape[:2], antialias=True))
    return tf.ensure_shape(fitted, (images.shape[0], *shape[:2], images.shape[3]))


def decode_stored(files: tf.Tensor, name: str, schema: Schema) -> tf.Tensor:
    """A batch of one field's JPEG and PNG files, as the integers that a raw dataset would hold."""
    shape, dtype = schema.specs[name]

    def mask(file: tf.Tensor) -> tf.Tensor:
        return _picked(tf.io.decode_png(file, 1)[None], shape, schema.fit, _under_centres)[0]

    def picture(file: tf.Tensor) -> tf.Tensor:
        def jpeg() -> tf.Tensor:
            pixels = tf.cast(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"), tf.float32)
            if shape[2] == 1:
                pixels = tf.round(tf.reduce_sum(pixels * LUMA, axis=-1, keepdims=True))
            return pixels if dtype == "uint8" else pixels * 257

        def png() -> tf.Tensor:
            return tf.cast(tf.io.decode_png(file, shape[2], tf.as_dtype(dtype)), tf.float32)

        pixels = tf.cond(tf.io.is_jpeg(file), jpeg, png)
        return tf.cast(tf.round(to_model_size(pixels[None], shape, schema.interpolation, schema.fit)[0]), dtype)

    decode = mask if schema.kinds[name] == "mask" else picture
    # TensorFlow runs a loop's turns on several threads.
    return tf.map_fn(decode, files, fn_output_signature=tf.TensorSpec(shape, dtype), parallel_iterations=16)


def _centre(images: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    height, width = tf.unstack(tf.shape(images, tf.int64)[1:3])
    box_height = tf.maximum(tf.minimum(height, width * shape[0] // shape[1]), 1)
    box_width = tf.maximum(tf.minimum(width, height * shape[1] // shape[0]), 1)
    top, left = (height - box_height) // 2, (width - box_width) // 2
    return images[:, top : top + box_height, left : left + box_width]


def _picked(
    images: tf.Tensor, shape: tuple[int, ...], how: str, picks: Callable[[tf.Tensor, int], tf.Tensor]
) -> tf.Tensor:
    """`picks(old length, new length)` gives the source of each row or column."""
    images = _centre(images, shape) if how == "crop" else images
    for axis in (1, 2):
        images = tf.gather(images, picks(tf.shape(images, tf.int64)[axis], shape[axis - 1]), axis=axis)
    return tf.ensure_shape(images, (None, *shape[:2], None))


def _under_centres(old: tf.Tensor, new: int) -> tf.Tensor:
    return (2 * tf.range(new, dtype=tf.int64) + 1) * old // (2 * new)


def _as_pillow_picks(old: tf.Tensor, new: int) -> tf.Tensor:
    """As `_under_centres`, but Pillow adds the step up, and its rounding errors decide the ties."""
    # TensorFlow would turn a plain division by a constant into a product, which rounds another way.
    step = tf.math.divide_no_nan(tf.cast(old, tf.float64), new)
    steps = step * tf.constant([0.5] + [1] * (new - 1), tf.float64)
    with tf.device("/device:CPU:0"):  # A GPU adds in another order.
        return tf.minimum(tf.cast(tf.cumsum(steps), tf.int64), old - 1)
