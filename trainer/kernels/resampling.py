"""Reads a batch of images at other positions, with gathers and arithmetic alone.

Indices are int64, because TensorFlow does int32 arithmetic on the host even when the step runs on a GPU.
"""

import math

import tensorflow as tf

from configs.sections.base import Fill, Interpolation

Flips = tuple[tf.Tensor | None, tf.Tensor | None]  # Which examples are upturned, and which mirrored.


def stretched_rows(images: tf.Tensor, first: tf.Tensor, length: tf.Tensor, interpolation: Interpolation) -> tf.Tensor:
    """Stretches `length` rows, from `first` on, over the whole height. Whole rows copy far faster than pixels do."""
    _, height, width, channels = images.shape
    centres = first[:, None] + (tf.range(height, dtype=tf.float32) + 0.5) * (length[:, None] / height)
    rows, starts = tf.reshape(images, (-1, width, channels)), _example_numbers(images)[:, 0] * height

    def take(numbers: tf.Tensor) -> tf.Tensor:
        return tf.gather(rows, starts + tf.cast(tf.clip_by_value(numbers, 0, height - 1), tf.int64))

    if interpolation == "nearest":
        return take(tf.floor(centres))
    above = tf.floor(centres - 0.5)
    return _blend(take(above), take(above + 1), (centres - 0.5 - above)[..., None])


def turned(
    images: tf.Tensor,
    degrees: tf.Tensor,
    interpolation: Interpolation,
    fill: Fill,
    fill_value: float,
    flips: Flips,
    use_xla: bool,
) -> tf.Tensor:
    size = tuple(images.shape[1:3])
    if interpolation == "nearest":
        rows, columns = (tf.cast(tf.floor(axis + 0.5), tf.int64) for axis in _turned_grid(size, degrees, flips))
        return pixels_at(images, rows, columns, fill, fill_value)
    if fill == "constant":  # The same as repeating the edge of an image that has a border.
        images = tf.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=fill_value)
    # XLA fuses a dozen passes over the pixels into these two. As one, it would find each position anew per channel.
    find, interpolate = (
        tf.function(part, autograph=False, jit_compile=True) if use_xla else part for part in (_corners, _interpolate)
    )
    return interpolate(images, *find(size, degrees, flips, fill))


def _turned_grid(size: tuple[int, ...], degrees: tf.Tensor, flips: Flips) -> list[tf.Tensor]:
    """Where in the image each pixel of the turned one lies. A flip costs nothing as a change of where to read."""
    middle_row, middle_column = ((length - 1) / 2 for length in size)
    rows, columns = (tf.cast(axis, tf.float32) for axis in grid(*size))
    cosine, sine = _cosine_and_sine(tf.cast(degrees, tf.float32)[:, None, None])
    axes = (
        middle_row + cosine * (rows - middle_row) + sine * (columns - middle_column),
        middle_column - sine * (rows - middle_row) + cosine * (columns - middle_column),
    )
    return [
        axis if chosen is None else tf.where(chosen[:, None, None], length - 1 - axis, axis)
        for axis, length, chosen in zip(axes, size, flips, strict=True)
    ]


def _corners(size: tuple[int, ...], degrees: tf.Tensor, flips: Flips, fill: Fill) -> tuple[tf.Tensor, ...]:
    """For each pixel: the number of its top left neighbour in the batch, and how far down and right of it it lies."""
    (rows, columns), (height, width) = _turned_grid(size, degrees, flips), size
    if fill == "constant":
        rows, columns, height, width = rows + 1, columns + 1, height + 2, width + 2
    rows, columns = _folded(rows, height, fill), _folded(columns, width, fill)
    top, left = tf.floor(rows), tf.floor(columns)
    examples = _example_numbers(rows)
    return (examples * height + tf.cast(top, tf.int64)) * width + tf.cast(left, tf.int64), rows - top, columns - left


def _interpolate(images: tf.Tensor, corners: tf.Tensor, down: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    _, _, width, channels = images.shape
    # One set of indices serves all four neighbours. Those past an edge have no weight, but must exist.
    pixels = tf.pad(tf.reshape(images, (-1, channels)), ((0, width + 2), (0, 0)))
    near = [tf.gather(pixels[offset : offset - width - 2], corners) for offset in (0, 1, width, width + 1)]
    return _blend(_blend(near[0], near[1], right), _blend(near[2], near[3], right), down)


def _folded(position: tf.Tensor, size: int, fill: Fill) -> tf.Tensor:
    """`_inside`, for positions between pixels."""
    if fill == "reflect":
        position = tf.abs(position + 0.5 - 2 * size * tf.floor((position + 0.5) / (2 * size) + 0.5)) - 0.5
    return tf.clip_by_value(position, 0, size - 1)


def grid(height: int, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.range(height, dtype=tf.int64)[None, :, None], tf.range(width, dtype=tf.int64)[None, None, :]


def per_example(pixels: tf.Tensor) -> tf.Tensor:
    """Whole numbers, [batch], in the form that adds to a `grid`."""
    return tf.cast(pixels, tf.int64)[:, None, None]


def _example_numbers(batch: tf.Tensor) -> tf.Tensor:
    return per_example(tf.range(batch.shape[0] or tf.shape(batch, tf.int64)[0], dtype=tf.int64))


def _cosine_and_sine(degrees: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Exact at multiples of 90 degrees, where float32's pi would leave 4e-8."""
    values = tf.cos(degrees * (math.pi / 180)), tf.sin(degrees * (math.pi / 180))
    is_square = tf.equal(tf.round(degrees / 90) * 90, degrees)
    return tf.where(is_square, tf.round(values[0]), values[0]), tf.where(is_square, tf.round(values[1]), values[1])


def _blend(first: tf.Tensor, second: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    # In this form, equal neighbours give exactly their own value.
    return first + (second - first) * tf.cast(share[..., None], first.dtype)


def pixels_at(images: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor, fill: Fill, fill_value: float) -> tf.Tensor:
    _, height, width, channels = images.shape
    inner_rows, inner_columns = _inside(rows, height, fill), _inside(columns, width, fill)
    examples = _example_numbers(images)
    pixels = tf.gather(tf.reshape(images, (-1, channels)), (examples * height + inner_rows) * width + inner_columns)
    if fill != "constant":
        return pixels
    is_inside = tf.equal(rows, inner_rows) & tf.equal(columns, inner_columns)
    return tf.where(is_inside[..., None], pixels, tf.cast(fill_value, images.dtype))


def _inside(index: tf.Tensor, size: int, fill: Fill) -> tf.Tensor:
    if fill == "reflect":  # c b a | a b c | c b a
        index %= 2 * size
        return tf.minimum(index, 2 * size - 1 - index)
    return tf.clip_by_value(index, 0, size - 1)
