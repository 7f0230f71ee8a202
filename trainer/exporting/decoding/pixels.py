"""A file's upright pixels."""

import functools
from typing import Any

import tensorflow as tf

from pipeline.fields import Conventions, Image
from pipeline.formats.images import BACKGROUNDS, LEAST_16_BIT_WHITE, NEAR_BLACK, NOT_16_BITS
from trainer.exporting.decoding import orientation, parts
from trainer.inputs import preprocessing

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
WITH_ALPHA = r"(IHDR\C{9}[\x04\x06]|tRNS)\C*"  # A colour type that has it, or a chunk that adds it.
# EXIF as text, as ImageMagick writes it, and compressed XMP. The graph reads neither.
HIDDEN_ORIENTATION = r"([tzi][ET]Xt(Raw profile type )?exif\0|zTXtXML:com.adobe.xmp\0|iTXtXML:com.adobe.xmp\0\x01)\C*"
MAY_BE_TURNED = "The PNG's metadata may turn it, in a form that a graph cannot read. Save it again, or send its pixels."
MAX_DEFLATED_BYTES = 2**17  # Which unpack to at most a thousand times that.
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


def decoder(field: Image, schema: Conventions, *, refuses_profiles: bool) -> Any:
    """From a file to the model's pixels, and to its upright height and width."""

    def read(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        file, turn, has_alpha = _inspector(refuses_profiles)(file)

        def finish(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if (pixels.dtype, field.dtype) == (tf.uint16, "uint8"):
                top = tf.cast(tf.reduce_max(pixels), tf.int32)
                _refuse((top > 0) & (top < LEAST_16_BIT_WHITE), f"The file cannot be used: {NEAR_BLACK}.")
            if pixels.dtype == tf.uint8 and field.levels:
                _refuse(tf.size(pixels) > 0, f"The file cannot be used: {NOT_16_BITS.format(*field.levels)}.")
            pixels = orientation.upright(pixels, turn)
            return preprocessing.preprocess(pixels[None], field, schema)[0], tf.shape(pixels)[:2]

        pixels, size = preprocessing.decode(file, field.shape[2], finish, has_alpha, BACKGROUNDS[schema.background])
        return pixels, size

    return read


@functools.cache
def _inspector(refuses_profiles: bool) -> Any:
    """From a file to the bytes to decode, its orientation, and whether it has alpha. It is traced once."""

    def inspect(file: tf.Tensor) -> tuple[tf.Tensor, ...]:
        file, has_alpha, exif, xmp = tf.cond(
            tf.io.is_jpeg(file), lambda: _jpeg(file, refuses_profiles), lambda: _png(file, refuses_profiles)
        )
        return file, orientation.find(exif, xmp), has_alpha

    return tf.function(inspect, [tf.TensorSpec((), tf.string)], autograph=False)


def _jpeg(file: tf.Tensor, refuses_profiles: bool) -> tuple[tf.Tensor, ...]:
    segments = parts.of_jpeg(file)
    if refuses_profiles:
        _check_srgb(tf.strings.reduce_join(tf.strings.substr(parts.after(segments, b"\xff\xe2ICC_PROFILE\0"), 2, -1)))
    is_frame = tf.reduce_any(tf.equal(tf.strings.substr(segments, 0, 2)[:, None], FRAME_MARKERS), 1)
    is_cmyk = tf.strings.length(parts.last(parts.chosen(segments, is_frame))) > 8 + 3 * 3  # Three bytes a channel.
    # Pillow takes inks to be inverted, as Adobe stores them, and TensorFlow only after this. A file's own overrules it.
    marked = tf.strings.join([b"\xff\xd8", tf.where(is_cmyk, ADOBE_SEGMENT, b""), tf.strings.substr(file, 2, -1)])
    exif = tf.strings.reduce_join(parts.after(segments, b"\xff\xe1Exif\0\0"))
    return (
        marked,
        tf.constant(False),
        exif,
        parts.last(parts.after(segments, b"\xff\xe1http://ns.adobe.com/xap/1.0/\0")),
    )


def _png(file: tf.Tensor, refuses_profiles: bool) -> tuple[tf.Tensor, ...]:
    with tf.control_dependencies([_refuse(tf.strings.substr(file, 0, 8) != PNG_SIGNATURE, OTHER_FORMAT)]):
        chunks = parts.of_png(file)
    starts, exif = tf.strings.substr(chunks, 0, 32), parts.last(parts.after(chunks, b"eXIf"))
    _refuse((exif == "") & tf.reduce_any(tf.strings.regex_full_match(starts, HIDDEN_ORIENTATION)), MAY_BE_TURNED)
    if refuses_profiles:
        packed = tf.strings.regex_replace(parts.last(parts.after(chunks, b"iCCP")), r"^[^\0]*\0\0", "", False)
        packed = tf.strings.substr(packed, 0, MAX_DEFLATED_BYTES)
        _check_srgb(tf.cond(packed == "", lambda: packed, lambda: tf.io.decode_compressed(packed, "ZLIB")))
    xmp = parts.last(parts.chosen(chunks, tf.strings.regex_full_match(starts, r"[ti][ET]XtXML:com.adobe.xmp\0\C*")))
    return file, tf.reduce_any(tf.strings.regex_full_match(starts, WITH_ALPHA)), exif, xmp


def _refuse(is_wrong: tf.Tensor, message: str) -> Any:
    return tf.raw_ops.Assert(condition=~is_wrong, data=[message])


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
    _refuse((profile != "") & ~is_srgb, HAS_PROFILE)
