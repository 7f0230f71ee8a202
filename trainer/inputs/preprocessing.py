"""From a file to the model's pixels inside a graph: the very pixels that pipeline.formats gives outside one."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipeline.fields import Conventions, Spatial
from pipeline.formats import geometry

BAND_VALUES = 2**20  # What is held as floats at once, however large the image.
WEIGHT_SCALE = 2**22  # Pillow resizes 8-bit images in fixed point.


def decode(
    file: tf.Tensor,
    channels: int,
    finish: Callable[[tf.Tensor], Any],
    has_alpha: tf.Tensor | None = None,
    level: int = 255,
) -> Any:
    """Calls `finish` with a JPEG's or PNG's pixels at their own depth, with any alpha over this 8-bit grey `level`."""

    def png(dtype: tf.DType) -> tf.Tensor:
        if has_alpha is None:
            return tf.io.decode_png(file, 3, dtype)
        # The alpha that TensorFlow adds to a file of 1, 2 or 4 bits is nearly clear, so none is asked for needlessly.
        return tf.cond(
            has_alpha,
            lambda: _by_rows(functools.partial(_over, level=level), tf.io.decode_png(file, 4, dtype), 3),
            lambda: tf.io.decode_png(file, 3, dtype),
        )

    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")

    def finished(pixels: tf.Tensor) -> Any:
        return finish(pixels if channels == 3 else _by_rows(_grey, pixels, 1))

    is_jpeg = tf.io.is_jpeg(file)
    return tf.cond(
        ~is_jpeg & tf.equal(tf.strings.substr(file + bytes(25), 24, 1), b"\x10"),  # A PNG's depth.
        lambda: finished(png(tf.uint16)),
        lambda: finished(tf.cond(is_jpeg, jpeg, lambda: png(tf.uint8))),
    )


def preprocess(batch: tf.Tensor, field: Spatial, schema: Conventions) -> tf.Tensor:
    """As `field.fit`, for integers of [batch, any height, any width, the field's channels]."""
    top, left, height, width = window(tf.shape(batch)[1:3], field.shape, schema.fit)
    size = filled((height, width), field.shape, schema.fit)
    fitted = resize(batch[:, top : top + height, left : left + width], size, field.interpolation(schema))
    if schema.fit == "pad":
        fitted = tf.pad(fitted, ((0, 0), (0, field.shape[0] - size[0]), (0, field.shape[1] - size[1]), (0, 0)))
    if fitted.dtype != field.dtype:  # White stays white: 255 x 257 = 65535.
        wide = tf.cast(fitted, tf.int32)
        fitted = tf.cast(wide * 257 if field.dtype == "uint16" else (wide + 128) // 257, field.dtype)
    return tf.ensure_shape(fitted, (None, *field.shape))


def window(size: tf.Tensor, target: tuple[int, ...], how: str) -> tuple[Any, ...]:
    return geometry.window(size, target, how, tf.minimum, tf.maximum)


def filled(size: Any, target: tuple[int, ...], how: str) -> tuple[Any, Any]:
    return geometry.filled(size, target, how, tf.minimum, tf.maximum)


def resize(batch: tf.Tensor, size: Any, interpolation: str) -> tf.Tensor:
    """As `geometry.resize`, for a batch."""
    size, channels = tf.convert_to_tensor(size, tf.int32), batch.shape[3]
    if interpolation == "nearest":
        for axis in (1, 2):
            old, new = tf.shape(batch, tf.int64)[axis], tf.cast(size[axis - 1], tf.int64)
            batch = tf.gather(batch, geometry.nearest(tf.range(new), old, new), axis=axis)
        return batch
    is_same = tf.reduce_all(tf.equal(tf.shape(batch)[1:3], size))
    resized = tf.cond(is_same, lambda: batch, lambda: _bilinear(batch.dtype)(batch, size))
    return tf.ensure_shape(resized, (None, None, None, channels))


def in_bands(
    function: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor, row_values: Any, dtype: tf.DType
) -> tf.Tensor:
    """Joins `function(row numbers)` for a few of `count` rows at a time. Each row costs `row_values` floats."""
    step = tf.maximum(1, BAND_VALUES // row_values)
    bands = (count + step - 1) // step

    def add(index: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return index + 1, done.write(index, function(tf.range(index * step, tf.minimum((index + 1) * step, count))))

    empty = tf.TensorArray(dtype, bands, infer_shape=False, element_shape=(None, None, None))
    return tf.while_loop(lambda index, _: index < bands, add, (0, empty), parallel_iterations=1)[1].concat()


@functools.cache
def _bilinear(dtype: tf.DType) -> Any:
    """Pillow's arithmetic, since tf.image.resize differs from it by a level. It is traced once for each depth."""

    def one(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        height, width, channels = tf.unstack(tf.shape(pixels))
        across = _taps(tf.range(size[1]), width, size[1], dtype)

        def band(rows: tf.Tensor) -> tf.Tensor:
            sources, weights = _taps(rows, height, size[0], dtype)
            top = sources[0, 0]
            columns = _mix(tf.transpose(pixels[top : sources[-1, -1] + 1], (1, 0, 2)), *across)
            return _mix(tf.transpose(columns, (1, 0, 2)), sources - top, weights)

        return in_bands(band, size[0], tf.maximum(width, size[1]) * channels * (height // size[0] + 1), dtype)

    def each(batch: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        with tf.device("/device:CPU:0"):  # A GPU has no deterministic sparse product.
            return tf.map_fn(
                lambda pixels: one(pixels, size), batch, fn_output_signature=tf.TensorSpec([None] * 3, dtype)
            )

    return tf.function(each, [tf.TensorSpec([None] * 4, dtype), tf.TensorSpec([2], tf.int32)], autograph=False)


def _taps(places: tf.Tensor, old: tf.Tensor, new: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """Each [place, tap]: the source pixels under a triangle that widens as the image shrinks, and their weights."""
    length = tf.cast(old, tf.float64)
    scale = length / tf.cast(new, tf.float64)
    reach, centres = tf.maximum(scale, 1), (tf.cast(places, tf.float64)[:, None] + 0.5) * scale
    sources = tf.maximum(tf.floor(centres - reach + 0.5), 0) + tf.range(2 * tf.math.ceil(reach) + 1)
    weights = tf.nn.relu(1 - tf.abs(sources + 0.5 - centres) / reach) * tf.cast(sources < length, tf.float64)
    weights /= tf.reduce_sum(weights, axis=1, keepdims=True)
    weights = tf.floor(weights * WEIGHT_SCALE + 0.5) / WEIGHT_SCALE if dtype == tf.uint8 else weights
    return tf.cast(tf.minimum(sources, length - 1), tf.int64), weights


def _mix(pixels: tf.Tensor, sources: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Resamples the first axis, and rounds."""
    shape, places = tf.shape(pixels, tf.int64), tf.shape(sources, tf.int64)[0]
    pairs = tf.stack([tf.range(places)[:, None] + 0 * sources, sources], axis=2)
    matrix = tf.SparseTensor(tf.reshape(pairs, (-1, 2)), tf.reshape(weights, [-1]), (places, shape[0]))
    mixed = tf.sparse.sparse_dense_matmul(matrix, tf.cast(tf.reshape(pixels, (shape[0], -1)), tf.float64))
    return tf.reshape(tf.cast(mixed + 0.5, pixels.dtype), (places, shape[1], shape[2]))


def _by_rows(function: Callable[[tf.Tensor, int], tf.Tensor], pixels: tf.Tensor, channels: int) -> tf.Tensor:
    """For a function of floats that treats each pixel alone. It is given white too, and its result is rounded."""

    def band(rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(function(tf.cast(tf.gather(pixels, rows), tf.float64), pixels.dtype.max) + 0.5, pixels.dtype)

    height, width, _ = tf.unstack(tf.shape(pixels))
    return tf.ensure_shape(in_bands(band, height, 4 * width, pixels.dtype), (None, None, channels))


def _over(pixels: tf.Tensor, white: int, level: int) -> tf.Tensor:
    ground = white // 255 * level
    return (pixels[..., :3] - ground) * pixels[..., 3:] / white + ground


def _grey(pixels: tf.Tensor, white: int) -> tf.Tensor:
    return tf.reduce_sum(pixels * geometry.LUMA, axis=2, keepdims=True) / geometry.LUMA_SCALE
