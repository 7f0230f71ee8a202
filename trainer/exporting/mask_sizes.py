"""Class numbers at any size, from scores at the model's. Resizing the numbers themselves would give edges steps."""

import tensorflow as tf

BAND_SCORES = 2**22  # What is resized at once: 16 MiB, however large the picture and however many the classes.


def classes_at(scores: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """From [batch, rows, columns, class] to int32 [batch, *size, 1]: the best class after bilinear resizing."""
    _, rows, columns, classes = scores.shape
    height, width = size[0], size[1]
    band = tf.maximum(1, BAND_SCORES // classes // tf.maximum(width, columns) // tf.maximum(tf.shape(scores)[0], 1))
    step = rows / tf.cast(height, tf.float64)

    def one_band(top: tf.Tensor) -> tf.Tensor:
        """[row, batch, column], since bands are joined along the first axis."""
        centres = (tf.cast(tf.range(top, tf.minimum(top + band, height)), tf.float64) + 0.5) * step - 0.5
        centres = tf.clip_by_value(centres, 0, rows - 1)
        above = tf.cast(centres, tf.int32)
        upper, lower = (tf.gather(scores, tf.minimum(above + down, rows - 1), axis=1) for down in (0, 1))
        mixed = upper + (lower - upper) * tf.cast(centres - tf.floor(centres), tf.float32)[:, None, None]
        return tf.transpose(tf.argmax(tf.image.resize(mixed, (tf.size(centres), width)), 3, tf.int32), (1, 0, 2))

    count = (height + band - 1) // band
    _, bands = tf.while_loop(
        lambda index, _: index < count,
        lambda index, done: (index + 1, done.write(index, one_band(index * band))),
        (0, tf.TensorArray(tf.int32, count, infer_shape=False, element_shape=(None, None, None))),
        parallel_iterations=1,
    )
    return tf.transpose(bands.concat(), (1, 0, 2))[..., None]
