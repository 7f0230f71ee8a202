"""A file's upright pixels."""

import functools
from typing import Any

import tensorflow as tf

from trainer.exporting.decoding import orientation, parts

DECODER_VERSION = 2  # The first turned no picture upright.
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
WITH_ALPHA = r"IHDR\C{9}[\x04\x06]|tRNS\C*"  # A colour type that has it, or a chunk that adds it.
FRAME_MARKERS = [bytes((0xFF, code)) for code in (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)]
ADOBE_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"  # Version 100, no flags, and inks that are not transformed.
OTHER_FORMAT = "The file is not a PNG or JPEG. Convert it to one, or send its pixels to serving_default."
HAS_PROFILE = (
    "The file has a colour profile, which this model is to apply (data.apply_color_profile) and a graph cannot. "
    "Convert it to sRGB, and save it with no profile."
)


@functools.cache
def decoder(*, refuses_profiles: bool) -> Any:
    """From a file to RGB floats in 0-1, with alpha over white. It is traced once, however many models are exported."""

    def upright_pixels(file: tf.Tensor) -> tf.Tensor:
        image, exif, xmp, profiles = tf.cond(tf.io.is_jpeg(file), lambda: _jpeg(file), lambda: _png(file))
        if refuses_profiles:
            tf.raw_ops.Assert(condition=profiles < 1, data=[HAS_PROFILE])
        return orientation.upright(image, orientation.find(exif, xmp))

    return tf.function(upright_pixels, input_signature=[tf.TensorSpec((), tf.string)], autograph=False)


def turns_upright(graph: Any) -> bool:
    """Whether a SavedModel's GraphDef holds this decoder. One exported by an earlier release does not."""
    return any("upright_pixels" in function.signature.name for function in graph.library.function)


def _jpeg(file: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The pixels, EXIF, XMP, and the number of parts that hold a colour profile."""
    segments = parts.of_jpeg(file)
    is_frame = tf.reduce_any(tf.equal(tf.strings.substr(segments, 0, 2)[:, None], FRAME_MARKERS), 1)
    is_cmyk = tf.strings.length(parts.last(parts.chosen(segments, is_frame))) > 8 + 3 * 3  # Three bytes a channel.
    # Pillow takes inks to be inverted, as Adobe stores them, and TensorFlow only after this. A file's own overrules it.
    marked = tf.strings.join([b"\xff\xd8", tf.where(is_cmyk, ADOBE_SEGMENT, b""), tf.strings.substr(file, 2, -1)])
    image = tf.cast(tf.io.decode_jpeg(marked, 3, dct_method="INTEGER_ACCURATE"), tf.float32) * (1 / 255)
    return image, *orientation.jpeg_metadata(segments), tf.size(parts.after(segments, b"\xff\xe2ICC_PROFILE\0"))


def _png(file: tf.Tensor) -> tuple[tf.Tensor, ...]:
    is_png = tf.equal(tf.strings.substr(file, 0, len(PNG_SIGNATURE)), PNG_SIGNATURE)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_png, data=[OTHER_FORMAT])]):
        chunks = parts.of_png(file)

    def read(channels: int) -> tf.Tensor:
        return tf.cast(tf.io.decode_png(file, channels, tf.uint16), tf.float32) / 65535

    def over_white() -> tf.Tensor:
        colours, opacity = tf.split(read(4), (3, 1), 2)
        return colours * opacity + (1 - opacity)

    # The alpha that TensorFlow adds to a file of 1, 2 or 4 bits is nearly clear, so none is asked for needlessly.
    has_alpha = tf.reduce_any(tf.strings.regex_full_match(tf.strings.substr(chunks, 0, 14), WITH_ALPHA))
    image = tf.cond(has_alpha, over_white, lambda: read(3))
    return image, *orientation.png_metadata(chunks), tf.size(parts.after(chunks, b"iCCP"))
