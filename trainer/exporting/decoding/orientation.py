"""Which way up an image is, found wherever Pillow finds it for prepare. No corruption to it fails a request."""

import tensorflow as tf

from pipeline.formats.samples import EXIF_ORIENTATION
from trainer.exporting.decoding import parts

MAX_EXIF_BYTES = 2**20
ENTRY_BYTES = 12  # A tag and a type in two bytes each; a count, and the value or its offset, in four.
# By TIFF's number for the type. An entry of a type that has no size here is passed over.
TYPE_BYTES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 0)
WHOLE_NUMBERS = (3, 4, 6, 8, 9, 13)


def find(exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """EXIF's number for the turn that is to be made, from 1 to 8. XMP counts only where EXIF says nothing."""
    digit = tf.strings.regex_replace(xmp, r'^(?:\C*?tiff:Orientation(?:="|>)([0-9]))?\C*', r"0\1", False)
    exif = tf.strings.substr(tf.strings.regex_replace(exif, r"^(Exif\0\0)*", "", False), 0, MAX_EXIF_BYTES)
    found = tf.concat(
        [_in_exif(tf.cast(tf.io.decode_raw(exif, tf.uint8), tf.int64)), [tf.strings.to_number(digit, tf.int64)]], 0
    )[0]
    return tf.where((found >= 1) & (found <= 8), found, 1)


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """As pipeline.formats.samples.upright."""

    def turned() -> tf.Tensor:
        swapped = tf.transpose(image, tf.where(orientation >= 5, (1, 0, 2), (0, 1, 2)))
        is_reversed = tf.gather([(0, 0), (0, 1), (1, 1), (1, 0)], (orientation - 1) % 4)
        return tf.ensure_shape(tf.reverse(swapped, parts.chosen(tf.range(2), is_reversed)), image.shape)

    return tf.cond(orientation > 1, turned, lambda: image)


def _in_exif(exif: tf.Tensor) -> tf.Tensor:
    """The values of the first directory's orientation tags, of which the first counts; 0 for what is unreadable."""
    size, padded = tf.size(exif, tf.int64), tf.pad(exif, [(0, ENTRY_BYTES)])
    is_big_endian = tf.equal(padded[0], ord("M"))

    def doubled(halves: tf.Tensor, width: int) -> tf.Tensor:
        """At every offset, the number that two neighbours of `width` bytes make."""
        first, second = halves[:-width], halves[width:]
        return tf.where(is_big_endian, first * 256**width + second, second * 256**width + first)

    shorts = doubled(padded, 1)
    longs = doubled(shorts, 2)

    def read(numbers: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        return tf.gather(numbers, tf.minimum(places, size))

    start = longs[4] + 2
    count = tf.minimum(read(shorts, longs[4]), tf.maximum(size - start, 0) // ENTRY_BYTES)
    entries = start + ENTRY_BYTES * tf.range(count)
    types, offsets = tf.minimum(read(shorts, entries + 2), len(TYPE_BYTES) - 1), read(longs, entries + 8)
    widths = tf.gather(tf.constant(TYPE_BYTES, tf.int64), types)
    lengths = widths * read(longs, entries + 4)

    # Pillow passes over a value that is too long for the data to hold, and gives up at one that lies past its end.
    is_elsewhere = lengths > 4
    is_too_long = is_elsewhere & (tf.cumsum(tf.where(is_elsewhere, lengths, 0)) > size)
    is_past_end = is_elsewhere & ~is_too_long & (offsets + lengths > size)
    is_read = (lengths > 0) & ~is_too_long & (tf.cumsum(tf.cast(is_past_end, tf.int64)) < 1)

    places = tf.where(is_elsewhere, offsets, entries + 8)
    values = tf.where(widths > 2, read(longs, places), tf.where(widths > 1, read(shorts, places), read(padded, places)))
    values = tf.where(_is_among(types, WHOLE_NUMBERS), values, 0)
    found = parts.chosen(values, is_read & tf.equal(read(shorts, entries), EXIF_ORIENTATION))
    has_header = (size >= 8) & _is_among(shorts[0], (0x4949, 0x4D4D)) & _is_among(shorts[2], (42, 42 * 256))
    return tf.concat([tf.zeros([tf.cast((size > 0) & ~has_header, tf.int32)], tf.int64), found], 0)


def _is_among(values: tf.Tensor, choices: tuple[int, ...]) -> tf.Tensor:
    return tf.reduce_any(tf.equal(tf.expand_dims(values, -1), choices), -1)
