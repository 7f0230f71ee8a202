"""Splits a JPEG into its segments and a PNG into its chunks. A part is one string: its kind, then its content."""

from collections.abc import Callable

import tensorflow as tf

MAX_PARTS = 100_000  # In the usual chunks of 8 kB, a PNG of 800 MB.
START_OF_SCAN = 0xFFDA

# From where a part begins to the part, and where the next begins.
Step = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def of_jpeg(file: tf.Tensor) -> tf.Tensor:
    """Those before the pixels. A kind is a marker's two bytes."""
    end, padded = _length(file), file + bytes(4)

    def step(place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        marker, length = tf.unstack(_numbers(file, place, tf.uint16, 2), 2)
        # Anything else is padding, junk or a marker with no content, which decoders pass over.
        has_content = (marker >= 0xFFC0) & (marker < 0xFFFF) & ((marker < 0xFFD0) | (marker >= START_OF_SCAN))
        content = _cut(padded, place + 4, tf.where(has_content, tf.maximum(length, 2) - 2, 0))
        following = place + tf.where(has_content, 2 + length, 1)
        return _cut(file, place, 2) + content, tf.where(tf.equal(marker, START_OF_SCAN), end, following)

    return _split(step, 2, end)


def of_png(file: tf.Tensor) -> tf.Tensor:
    """Those after the pixels too. A kind is four letters."""
    end = _length(file)

    def step(place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        high, low = tf.unstack(_numbers(file, place, tf.uint16, 2), 2)
        length = high * 2**16 + low
        part = _cut(file, place + 4, length + 4)
        return part, tf.where(tf.equal(part, b"IEND"), end, place + length + 12)

    return _split(step, 8, end - 8)


def after(parts: tf.Tensor, start: bytes) -> tf.Tensor:
    """The rest of each part that starts so."""
    return tf.strings.substr(chosen(parts, tf.equal(tf.strings.substr(parts, 0, len(start)), start)), len(start), -1)


def chosen(values: tf.Tensor, is_wanted: tf.Tensor) -> tf.Tensor:
    """As tf.boolean_mask, in two ops and not twenty, which every export would have to save and load."""
    return tf.dynamic_partition(values, tf.cast(is_wanted, tf.int32), 2)[1]


def last(parts: tf.Tensor) -> tf.Tensor:
    """Empty if there is none."""
    return tf.strings.reduce_join(parts[-1:])


def _split(step: Step, start: int, end: tf.Tensor) -> tf.Tensor:
    def take(count: tf.Tensor, place: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
        part, following = step(place)
        return count + 1, following, parts.write(count, part)

    empty = tf.TensorArray(tf.string, 0, dynamic_size=True, element_shape=())
    first = 0, tf.constant(start, tf.int64), empty
    _, place, parts = tf.while_loop(lambda count, place, _: (place < end) & (count < MAX_PARTS), take, first)
    message = f"A file may have at most {MAX_PARTS} chunks or segments. Save it again."
    with tf.control_dependencies([tf.raw_ops.Assert(condition=place >= end, data=[message])]):
        return parts.stack()


def _numbers(file: tf.Tensor, place: tf.Tensor, dtype: tf.DType, count: int) -> tf.Tensor:
    """Big-endian, with zeros past the end."""
    size = count * dtype.size
    return tf.cast(tf.io.decode_raw(_cut(file, place, size), dtype, little_endian=False, fixed_length=size), tf.int64)


def _cut(file: tf.Tensor, place: tf.Tensor, length: tf.Tensor | int) -> tf.Tensor:
    return tf.strings.substr(file, place, tf.convert_to_tensor(length, tf.int64))


def _length(file: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(file), tf.int64)
