"""A file's upright pixels."""

import functools
from typing import Any

import tensorflow as tf

from pipeline.formats.images import LEAST_16_BIT_WHITE, NEAR_BLACK
from trainer.exporting.decoding import orientation, parts

DECODER_VERSION = 3  # Part of an export's digest.
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
WITH_ALPHA = r"IHDR\C{9}[\x04\x06]|tRNS\C*"  # A colour type that has it, or a chunk that adds it.
FRAME_MARKERS = [bytes((0xFF, code)) for code in (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)]
ADOBE_SEGMENT = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"  # Version 100, no flags, and inks that are not transformed.
OTHER_FORMAT = "The file is not a PNG or JPEG. Convert it to one, or send its pixels to serving_default."
# Most cameras embed sRGB itself, which needs no converting. It is known by its primaries, under any name.
SRGB_PRIMARIES = {"rXYZ": (0.4361, 0.2225, 0.0139), "gXYZ": (0.3851, 0.7169, 0.0971), "bXYZ": (0.1431, 0.0606, 0.7141)}
PLAIN_GAMMA = r"curv\0{7}[\0\x01]|para\0{6}"  # sRGB's own curve is a table, or a formula of five numbers.
HAS_PROFILE = (
    "The file has a colour profile other than sRGB, which this model is to apply (data.apply_color_profile) "
    "and a graph cannot. Convert the file to sRGB."
)


@functools.cache
def decoder(*, refuses_profiles: bool, is_8_bit: bool = False) -> Any:
    """From a file to RGB floats in 0-1, with alpha over white. It is traced once, however many models are exported."""

    def upright_pixels(file: tf.Tensor) -> tf.Tensor:
        image, exif, xmp = tf.cond(
            tf.io.is_jpeg(file), lambda: _jpeg(file, refuses_profiles), lambda: _png(file, refuses_profiles, is_8_bit)
        )
        return orientation.upright(image, orientation.find(exif, xmp))

    return tf.function(upright_pixels, input_signature=[tf.TensorSpec((), tf.string)], autograph=False)


def turns_upright(graph: Any) -> bool:
    """Whether a SavedModel's GraphDef holds this decoder. One exported by an earlier release does not."""
    return any("upright_pixels" in function.signature.name for function in graph.library.function)


def _check_srgb(profile: tf.Tensor) -> None:
    """An empty profile is none."""
    padded, most = profile + bytes(20), tf.strings.length(profile)

    def numbers(text: tf.Tensor, count: int) -> tf.Tensor:
        return tf.io.decode_raw(text, tf.int32, little_endian=False, fixed_length=4 * count)

    def primary(tag: str) -> tf.Tensor:
        offset = numbers(tf.strings.regex_replace(profile, rf"^\C*?{tag}(\C{{4}})\C*", r"\1", False), 1)[0]
        return numbers(tf.strings.substr(padded, tf.clip_by_value(offset, 0, most) + 8, 12), 3)

    found = tf.cast(tf.stack([primary(tag) for tag in SRGB_PRIMARIES]), tf.float32) / 2**16
    is_srgb = tf.reduce_all(tf.abs(found - list(SRGB_PRIMARIES.values())) < 0.003)
    is_srgb &= ~tf.strings.regex_full_match(profile, rf"\C*({PLAIN_GAMMA})\C*")
    tf.raw_ops.Assert(condition=tf.equal(profile, "") | is_srgb, data=[HAS_PROFILE])


def _jpeg(file: tf.Tensor, refuses_profiles: bool) -> tuple[tf.Tensor, ...]:
    """The pixels, EXIF and XMP."""
    segments = parts.of_jpeg(file)
    if refuses_profiles:
        _check_srgb(tf.strings.reduce_join(tf.strings.substr(parts.after(segments, b"\xff\xe2ICC_PROFILE\0"), 2, -1)))
    is_frame = tf.reduce_any(tf.equal(tf.strings.substr(segments, 0, 2)[:, None], FRAME_MARKERS), 1)
    is_cmyk = tf.strings.length(parts.last(parts.chosen(segments, is_frame))) > 8 + 3 * 3  # Three bytes a channel.
    # Pillow takes inks to be inverted, as Adobe stores them, and TensorFlow only after this. A file's own overrules it.
    marked = tf.strings.join([b"\xff\xd8", tf.where(is_cmyk, ADOBE_SEGMENT, b""), tf.strings.substr(file, 2, -1)])
    image = tf.cast(tf.io.decode_jpeg(marked, 3, dct_method="INTEGER_ACCURATE"), tf.float32) * (1 / 255)
    return image, *orientation.jpeg_metadata(segments)


def _png(file: tf.Tensor, refuses_profiles: bool, is_8_bit: bool) -> tuple[tf.Tensor, ...]:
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
    if refuses_profiles:
        _check_srgb(parts.png_profile(chunks))
    if is_8_bit:
        is_deep = tf.reduce_any(tf.strings.regex_full_match(tf.strings.substr(chunks, 0, 13), r"IHDR\C{8}\x10"))
        top = tf.reduce_max(image) * 65535
        is_dim = is_deep & (top > 0) & (top < LEAST_16_BIT_WHITE)
        tf.raw_ops.Assert(condition=~is_dim, data=[f"The file cannot be used: {NEAR_BLACK}."])
    return image, *orientation.png_metadata(chunks)
