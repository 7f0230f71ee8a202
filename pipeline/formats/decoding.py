"""Decodes a file to the numbers that it stores, under our own limit on pixels and with Pillow's left as it is."""

import contextlib
import dataclasses
import importlib
import importlib.util
import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from pipeline.formats import recognition, tiffs
from pipeline.formats.recognition import FORMATS, TIFF_SIGNATURES, TooLargeError, UnreadableImageError
from pipeline.formats.samples import EXIF_ORIENTATION, Stored, in_strips, pages_left_out

NEEDS_HEIC = "HEIC needs a decoder: run `pip install pillow-heif`"
_PLUGINS = dict(zip(FORMATS, ["Jpeg", "Png", "Bmp", "Tiff", "WebP", "Gif", "Ppm", "Avif"], strict=True))
_WRONG_HEADER = (SyntaxError, IndexError, TypeError, struct.error)
_DAMAGE = (*_WRONG_HEADER, OSError, ValueError, RuntimeError, EOFError, KeyError, ArithmeticError, zlib.error)


def has_heic() -> bool:
    return importlib.util.find_spec("pillow_heif") is not None


def decode(content: bytes, *, name: str, max_megapixels: float, keep_palette: bool = False) -> Stored:
    if not content:
        raise UnreadableImageError("the file is empty")
    with reporting_damage(name):
        if content.startswith(TIFF_SIGNATURES):
            return _decode_tiff(content, name, max_megapixels, keep_palette)
        image = _open(content)
        if image is None:
            raise UnreadableImageError(recognition.why_unknown(content, name))
        with contextlib.closing(image):
            recognition.check_size(image.width, image.height, name, max_megapixels)
            # Pillow silently reads 16-bit colour as 8-bit, so the file's own header decides.
            is_deep_png = image.format == "PNG" and content[24] == 16
            stored = _deep_png(image, content) if is_deep_png else from_pillow(image, keep_palette)
            is_lossy = stored.format in ("JPEG", "AVIF", "HEIF") or (stored.format == "WEBP" and b"VP8L" not in content)
            return dataclasses.replace(stored, is_lossy=is_lossy, notes=pages_left_out(_frame_count(image)))


def from_pillow(image: Image.Image, keep_palette: bool = False) -> Stored:
    palette, mode, colour_space = None, image.mode, "gray"
    image.load()
    if keep_palette and image.mode in ("P", "PA"):
        palette, colour_space = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3), "palette"
    elif image.mode == "CMYK":
        colour_space = "cmyk"
    elif not image.mode.startswith(("I", "F")):
        mode, colour_space = ("L", "gray") if image.mode in ("1", "L", "LA") else ("RGB", "rgb")
        mode += "A" if image.has_transparency_data else ""

    # 16-bit PGM and HEIC, which Pillow may hold in 32 bits.
    extrema: Any = image.getextrema() if mode == "I" else (0, 0)
    is_sixteen_bit = mode.startswith("I") and extrema[0] >= 0 and extrema[1] <= 65535

    def rows_between(top: int, bottom: int) -> np.ndarray:
        size, box = (image.width, bottom - top), (0, top, image.width, bottom)
        # A resize that scales nothing is a crop that Pillow's limit does not apply to.
        strip = image if size == image.size else image.resize(size, Image.Resampling.NEAREST, box)
        rows = np.asarray(strip if strip.mode == mode else strip.convert(mode)).reshape(*size[::-1], -1)
        return rows.astype(np.uint16) if is_sixteen_bit else rows

    samples = in_strips(rows_between, image.height, image.width)
    # The orientation is read last, because Pillow turns a TIFF as it loads it and then drops the tag.
    kind = "JPEG" if image.format == "MPO" else image.format or ""
    return Stored(samples, kind, colour_space, samples.itemsize * 8, _orientation(image), _profile(image), palette)


def size_of(content: bytes, formats: list[str] | None = None) -> tuple[int, int]:
    with contextlib.suppress(*_DAMAGE, Image.DecompressionBombError):
        if content.startswith(TIFF_SIGNATURES) and "TIFF" in (formats or FORMATS):
            with tiffs.opened(content) as tiff:
                return tiff.pages.first.imagewidth, tiff.pages.first.imagelength
        if image := _open(content, formats):
            with contextlib.closing(image):
                return image.width, image.height
    raise UnreadableImageError(f"it is not an image in any of {', '.join(formats or FORMATS)}")


def upright_size(content: bytes) -> tuple[int, int]:
    """Width and height once the image is turned upright."""
    width, height = size_of(content)
    with reporting_damage("The image"):
        image = _open(content)
        is_turned = image is not None and _orientation(image) > 4 and image.size == (width, height)
    return (height, width) if is_turned else (width, height)


def may_be_transparent(content: bytes) -> bool:
    with reporting_damage("The image"):
        return bool((image := _open(content)) and image.has_transparency_data)


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:  # The WebP and GIF decoders ask Pillow's limit themselves.
        raise TooLargeError(f"{name} is too large for its decoder. Shrink it, or save it as PNG. {error}") from None
    except _DAMAGE as error:
        raise UnreadableImageError(f"it is cut short or corrupt ({error})") from None


def _open(content: bytes, formats: list[str] | None = None) -> Any:
    """As Image.open, which would apply Pillow's limit and need the HEIC decoder registered for the whole process."""
    if not formats and recognition.is_heic(content):
        if not has_heic():
            raise UnreadableImageError(NEEDS_HEIC)
        with contextlib.suppress(*_WRONG_HEADER):
            return importlib.import_module("pillow_heif").HeifImageFile(io.BytesIO(content))
    for image_format in formats or FORMATS:
        if image_format not in Image.OPEN:
            importlib.import_module(f"PIL.{_PLUGINS[image_format]}ImagePlugin")
        opener, accepts = Image.OPEN[image_format]
        if accepts and accepts(content[:16]) is True:
            with contextlib.suppress(*_WRONG_HEADER):
                return opener(io.BytesIO(content), "")
    return None


def _decode_tiff(content: bytes, name: str, max_megapixels: float, keep_palette: bool) -> Stored:
    with tiffs.opened(content) as tiff:
        page = tiffs.first_page(tiff, content, name, max_megapixels)
        image = _open(content, ["TIFF"]) if tiffs.may_suit_pillow(page) else None
        if image is None or image.mode == "La":
            stored = tiffs.decode(page)
        else:
            with contextlib.closing(image):
                # Given its memory beforehand, the decoder does not ask Pillow's limit.
                image.im = Image.new(image.mode, (page.imagewidth, page.imagelength), None).im
                stored = from_pillow(image, keep_palette)
        return dataclasses.replace(stored, notes=tiffs.notes(tiff, stored), is_lossy=tiffs.is_lossy(page))


def _deep_png(image: Image.Image, content: bytes) -> Stored:
    import imagecodecs

    # Pillow decodes the whole image to look for EXIF after it, so it is asked only if there may be some.
    may_turn = any(mark in content for mark in (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"))
    orientation = _orientation(image) if may_turn else 1
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    return Stored(samples, "PNG", "gray" if samples.shape[2] < 3 else "rgb", 16, orientation, _profile(image))


def _frame_count(image: Any) -> int:
    """A phone's JPEG may hold further images, which are previews and depth maps and not pages."""
    with contextlib.suppress(*_DAMAGE):  # A later frame's corruption doesn't spoil the first.
        return 1 if image.format == "MPO" else int(getattr(image, "n_frames", 1))
    return 1


def _profile(image: Image.Image) -> bytes:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) else b""


def _orientation(image: Image.Image) -> int:
    with contextlib.suppress(SyntaxError, ValueError, TypeError):  # Broken EXIF doesn't spoil the image.
        orientation = int(image.getexif().get(EXIF_ORIENTATION, 1))
        return orientation if 1 <= orientation <= 8 else 1
    return 1
