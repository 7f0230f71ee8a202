"""The TensorFlow side of pipeline.fields: how each is parsed from records, and how an export serves it."""

import functools
from typing import Any

import tensorflow as tf

from pipeline.fields import Boxes, Field, Image, Label, Labels, Mask, Numbers, Spatial
from pipeline.formats.masks import IGNORED
from pipeline.schema import Schema
from trainer.inputs import preprocessing


@functools.singledispatch
def parser(field: Field, schema: Schema) -> tuple[Any, Any]:
    """The feature's spec, and a function from a batch of it to the stored values."""
    return tf.io.FixedLenFeature((), tf.string), lambda raw: tf.io.decode_raw(raw, tf.as_dtype(field.dtype))


@parser.register
def _(field: Numbers, schema: Schema) -> tuple[Any, Any]:
    is_list = field.dtype == "float32"
    return (
        (tf.io.FixedLenFeature(field.shape, tf.float32), tf.identity)
        if is_list
        else parser.dispatch(Field)(field, schema)
    )


@parser.register
def _(field: Label, schema: Schema) -> tuple[Any, Any]:
    return tf.io.FixedLenFeature((), tf.int64), tf.identity


@parser.register
def _(field: Labels, schema: Schema) -> tuple[Any, Any]:
    spec = tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True, default_value=-1)  # -1 is no class.
    return spec, lambda lists: tf.reduce_any(tf.equal(lists[:, :, None], tf.range(field.shape[0], dtype=tf.int64)), 1)


@parser.register
def _(field: Boxes, schema: Schema) -> tuple[Any, Any]:
    return tf.io.FixedLenFeature((), tf.string), lambda raw: tf.io.decode_raw(
        raw, tf.float32, fixed_length=field.nbytes
    )


@parser.register
def _(field: Spatial, schema: Schema) -> tuple[Any, Any]:
    def one(file: tf.Tensor) -> tf.Tensor:
        return preprocessing.decode(
            file, field.shape[2], lambda own: preprocessing.preprocess(own[None], field, schema)[0]
        )

    def each(files: tf.Tensor) -> tf.Tensor:  # TensorFlow runs a loop's turns on several threads.
        return tf.map_fn(
            one, files, fn_output_signature=tf.TensorSpec(field.shape, field.dtype), parallel_iterations=16
        )

    spec, from_raw = parser.dispatch(Field)(field, schema)
    return spec, from_raw if schema.storage == "raw" else each


@functools.singledispatch
def served(field: Field, batch: tf.Tensor, size: Any, schema: Schema) -> tf.Tensor:
    """A model's output as an export gives it, for inputs of this height and width. `size` is None with no image."""
    return batch


@served.register
def _(field: Image, batch: tf.Tensor, size: Any, schema: Schema) -> tf.Tensor:
    pixels = tf.cast(tf.round(tf.clip_by_value(batch, 0, 1) * field.white), field.dtype)
    return pixels if size is None or schema.fit == "crop" else preprocessing.resize(pixels, size, schema.interpolation)


@served.register
def _(field: Boxes, batch: tf.Tensor, size: Any, schema: Schema) -> tf.Tensor:
    """`size` may also be [batch, 2]."""
    height, width = tf.unstack(tf.reshape(size, (-1, 1, 2)), axis=2)
    rows, columns = preprocessing.filled((height, width), field.frame, schema.fit)
    ends = tf.cast(tf.stack([width, height] * 2, axis=2), tf.float32)
    return tf.minimum(batch * ends / tf.cast(tf.stack([columns, rows] * 2, axis=-1), tf.float32), ends)


@served.register
def _(field: Mask, batch: tf.Tensor, size: Any, schema: Schema) -> tf.Tensor:
    """From class numbers, or from a score for each class. Resizing scores before choosing gives smooth edges."""
    if size is None:
        return batch
    top, left, height, width = preprocessing.window(size, schema.input.shape, schema.fit)
    if batch.shape[3] == 1:
        seen = preprocessing.resize(batch, (height, width), "nearest")
    else:
        spec = tf.TensorSpec((None, None, 1), tf.int32)
        seen = tf.map_fn(lambda scores: classes_at(scores, height, width), batch, fn_output_signature=spec)
    margins = (0, 0), (top, size[0] - top - height), (left, size[1] - left - width), (0, 0)
    return tf.pad(seen, margins, constant_values=IGNORED) if schema.fit == "crop" else seen


def classes_at(scores: tf.Tensor, height: Any, width: Any) -> tf.Tensor:
    """From [rows, columns, class] to [height, width, 1]: the best class after bilinear resizing."""
    rows, columns, classes = scores.shape

    def band(places: tf.Tensor) -> tf.Tensor:
        centres = (tf.cast(places, tf.float64) + 0.5) * (rows / tf.cast(height, tf.float64)) - 0.5
        centres = tf.clip_by_value(centres, 0, rows - 1)
        upper, lower = (tf.gather(scores, tf.minimum(tf.cast(centres, tf.int32) + down, rows - 1)) for down in (0, 1))
        mixed = upper + (lower - upper) * tf.cast(centres - tf.floor(centres), tf.float32)[:, None, None]
        return tf.cast(tf.argmax(tf.image.resize(mixed, (tf.size(places), width)), 2, tf.int32), tf.uint8)[..., None]

    numbers = preprocessing.in_bands(band, height, classes * tf.maximum(width, columns), tf.uint8)
    return tf.ensure_shape(tf.cast(numbers, tf.int32), (None, None, 1))
