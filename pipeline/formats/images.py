"""Reads image files as people save them into upright height x width x channels arrays, and writes them back."""

import base64
import dataclasses
import functools
import io
import posixpath
import re
import struct
from typing import Any

import numpy as np
from PIL import Image

from pipeline.formats import color_profiles, decoding
from pipeline.formats.recognition import SUFFIXES, UnreadableImageError
from pipeline.formats.samples import Stored, by_rows, upright

LEAST_16_BIT_WHITE = 2**14  # Below it, the values are most likely of 8 to 14 bits, and not those of a dark image.
BACKGROUNDS = {"white": 255, "black": 0, "grey": 128}  # What transparent pixels may be laid over, in order of choice.
NOT_16_BITS = "it has 8 bits, and this model stretches the 16-bit values {} to {}; send it as the training images were"
BLANK = "nothing shows against the background, so set another in data.background"
NEAR_BLACK = (
    "it is uint16 with no value near 65535, so this 8-bit model would see it as near black; "
    "scale it to uint8, as the training images were"
)


@dataclasses.dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # Upright, with 1 or 3 channels, as uint8 or uint16, and any alpha over a background.
    notes: tuple[str, ...] = ()  # What the file holds and the pixels don't, in phrases that can be counted.
    is_plain_jpeg: bool = False  # tf.io.decode_jpeg, with INTEGER_ACCURATE, gives these pixels from the same bytes.
    orientation: int = 1  # EXIF's number for the turn that was made.


def read(
    content: bytes, *, name: str, max_megapixels: float, apply_color_profile: bool = False, background: str = "white"
) -> Picture:
    stored = decoding.decode(content, name=name, max_megapixels=max_megapixels)
    is_common_jpeg = stored.format == "JPEG" and _is_common_jpeg(content, *stored.samples.shape[:2])
    return _as_picture(stored, apply_color_profile, background, is_common_jpeg)


def from_pillow(image: Image.Image, *, apply_color_profile: bool = False, background: str = "white") -> Picture:
    """As `read` would take the image's file, as far as Pillow has kept it: it has no 16-bit colour."""
    if not image.width * image.height:
        raise UnreadableImageError("it has no pixels")
    with decoding.reporting_damage("The image"):
        return _as_picture(decoding.from_pillow(image), apply_color_profile, background)


def from_array(array: np.ndarray, background: str = "white") -> Picture:
    """Height x width, and grey, RGB or RGBA channels last."""
    if array.dtype not in (np.uint8, np.uint16):
        hint = "for floats in 0-1, pass np.rint(array * 255)" if array.dtype.kind == "f" else "for 0-255, pass array"
        raise UnreadableImageError(f"its pixels are {array.dtype}, not uint8 or uint16; {hint}.astype(np.uint8)")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise UnreadableImageError(f"its shape is {array.shape}, not height x width with 1, 3 or 4 channels last")
    samples = np.atleast_3d(array)
    stored = Stored(samples, "", "rgb" if samples.shape[2] > 1 else "gray", array.itemsize * 8)
    return _as_picture(stored, False, background)


def decode(content: bytes, *, name: str = "The image", max_megapixels: float = np.inf) -> np.ndarray:
    """Upright pixels with 1 or 3 channels, as uint8 or uint16, and any alpha laid over white."""
    return read(content, name=name, max_megapixels=max_megapixels).pixels


def to_depth(pixels: np.ndarray, dtype: str) -> np.ndarray:
    """Rescales between uint8 and uint16, so that white stays white: 255 x 257 = 65535."""
    if pixels.dtype == dtype:
        return pixels
    if dtype == "uint16":
        return pixels.astype(np.uint16) * np.uint16(257)
    return by_rows(lambda rows: np.rint(rows / 257).astype(np.uint8), pixels)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """uint8, from integer pixels or from floats in 0-1."""
    if pixels.dtype.kind == "f":
        return np.asarray(np.rint(np.clip(np.nan_to_num(pixels), 0, 1) * 255), np.uint8)
    return to_depth(pixels, "uint8")


def to_pillow(pixels: np.ndarray) -> Image.Image:
    pixels = to_8_bits(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def writable_name(name: str, dtype: str) -> str:
    """`name`, with .png added if its extension names no format that can hold such pixels."""
    suffixes = {".png", ".tif", ".tiff"} if dtype == "uint16" else SUFFIXES - {".heic", ".heif"}
    return name if posixpath.splitext(name)[1].lower() in suffixes else f"{name}.png"


def encode(pixels: np.ndarray, name: str) -> bytes:
    """The file for a `writable_name`, in the format of its extension."""
    image_format = Image.registered_extensions()[posixpath.splitext(name)[1].lower()]
    if pixels.dtype == np.uint16:
        import imagecodecs

        encoder = imagecodecs.png_encode if image_format == "PNG" else imagecodecs.tiff_encode
        return bytes(encoder(_for_codec(pixels)))
    options: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"lossless": True}}
    file = io.BytesIO()
    to_pillow(pixels).save(file, image_format, **options.get(image_format, {}))
    return file.getvalue()


def encode_quickly(pixels: np.ndarray) -> bytes:
    """A PNG that is somewhat larger than `encode`'s, for images of many megapixels."""
    import imagecodecs

    return bytes(imagecodecs.png_encode(_for_codec(pixels), level=1))


def png_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _as_picture(stored: Stored, apply_color_profile: bool, background: str, is_common_jpeg: bool = False) -> Picture:
    pixels, notes = stored.samples, stored.notes
    if pixels.dtype not in (np.uint8, np.uint16):
        raise UnreadableImageError(f"its pixels are {pixels.dtype}, with no fixed white; save it as 16-bit PNG or TIFF")
    if stored.bits not in (8, 16):
        pixels = by_rows(functools.partial(_filling_its_type, bits=stored.bits), pixels)
    has_profile = color_profiles.changes_colours(stored.profile, stored.colour_space)
    is_converted = has_profile and apply_color_profile
    if is_converted:
        pixels = by_rows(lambda rows: color_profiles.to_srgb(rows, stored.profile, stored.colour_space), pixels)
    elif stored.colour_space == "cmyk":
        pixels = by_rows(_without_inks, pixels)
    if has_profile and not apply_color_profile:
        notes += (color_profiles.IGNORED,)
    if pixels.shape[2] in (2, 4):
        has_shape, level = pixels[..., -1].min() < pixels[..., -1].max(), BACKGROUNDS[background]
        pixels = by_rows(functools.partial(_over, level=level, is_premultiplied=stored.is_premultiplied), pixels)
        notes += (BLANK,) if has_shape and pixels.min() == pixels.max() else ()
    is_as_stored = stored.orientation == 1 and stored.colour_space != "cmyk" and not is_converted
    return Picture(upright(pixels, stored.orientation), notes, is_common_jpeg and is_as_stored, stored.orientation)


def _for_codec(pixels: np.ndarray) -> np.ndarray:
    """NumPy leaves any stride on a side of one pixel, and imagecodecs refuses those."""
    return pixels.ravel().reshape(pixels.shape[:2] if pixels.shape[2] == 1 else pixels.shape)


def _is_common_jpeg(content: bytes, height: int, width: int) -> bool:
    """Baseline or progressive, and ended after its last scan. Pillow reads more kinds than TensorFlow does."""
    sizes = (header[1] for header in re.finditer(b"\xff[\xc0-\xc2]\x00[\x0b\x11]\x08(.{4})", content, re.DOTALL))
    return struct.pack(">HH", height, width) in sizes and content.rfind(b"\xff\xd9") > content.rfind(b"\xff\xda")


def _filling_its_type(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Rescales so that white stays white: 4095 in 12 bits becomes 65535."""
    return np.rint(pixels * (np.iinfo(pixels.dtype).max / (2**bits - 1))).astype(pixels.dtype)


def _without_inks(cmyk: np.ndarray) -> np.ndarray:
    return np.asarray(Image.frombytes("CMYK", cmyk.shape[1::-1], to_depth(cmyk, "uint8").tobytes()).convert("RGB"))


def _over(pixels: np.ndarray, level: int, is_premultiplied: bool) -> np.ndarray:
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:] / np.float32(white)
    colours = pixels[..., :-1] if is_premultiplied else pixels[..., :-1] * opacity
    return np.asarray(np.rint(np.minimum(colours + white // 255 * level * (1 - opacity), white)), pixels.dtype)
