"""Turns one example's files into what is stored of it, and the facts about it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from configs.schema import Config
from pipeline.dataset import Schema
from pipeline.formats import images, mask_classes, masks
from pipeline.preparation import facts
from pipeline.sources.items import FileExample, Rejection

ASPECT_TOLERANCE = 0.02
# Up to this many times the needed side, a picture keeps its size. That covers 500x375 photos at 224.
KEPT_SCALE = 2
METADATA_BYTES = 2**16  # A JPEG with more than this beyond its raw pixels carries something else, such as a video.
SMALL_NUMBER, FEW_VALUES = 64, 32


class Converted(NamedTuple):
    contents: dict[str, bytes]
    row: np.ndarray  # One facts.ROW.
    extra: dict[str, Any]


class _Picture(NamedTuple):
    pixels: np.ndarray
    is_lossy: bool = False
    jpeg: bytes | None = None  # The file, if TensorFlow reads it as we do.


def convert_files(example: FileExample, schema: Schema, config: Config) -> Converted | Rejection:
    pictures, mask, notes = [], None, []
    is_halved, limit = len(example.files) < len(schema.shapes), config.limits.max_megapixels
    for index, (file, kind) in enumerate(zip(example.files, schema.kinds.values(), strict=False)):
        try:
            content = file.read()
            if kind == "mask":
                mask = masks.read(content, name=file.name, max_megapixels=limit)
                notes += [(index, note) for note in mask.notes]
            else:
                to_srgb = config.data.converts_profiles
                read = images.read(content, name=file.name, max_megapixels=limit, apply_color_profile=to_srgb)
                notes += [(index, note) for note in read.notes]
                parts = _halves(read.pixels, config.data.input_side) if is_halved else [read.pixels]
                jpeg = content if read.is_plain_jpeg and not is_halved else None
                pictures += [_Picture(pixels, _is_lossy(content), jpeg) for pixels in parts]
        except (images.UnreadableImageError, OSError) as error:
            reason = f"it cannot be opened ({error.strerror})" if isinstance(error, OSError) else str(error)
            return Rejection(file.name, example.id, example.split, reason)
    converted = _convert(pictures, mask, schema)
    converted.row["key"] = facts.key_of([file.checksum for file in example.files])
    converted.row["is_halved"] = is_halved
    if len(pictures) == 2 and not is_halved:
        converted.row["looks_like_mask"] = _looks_like_mask(pictures[1].pixels, content)
    if notes:
        converted.extra["notes"] = notes
    return converted


def read_input(example: FileExample, config: Config, to_srgb: bool) -> np.ndarray:
    file, limit = example.files[0], config.limits.max_megapixels
    pixels = images.read(file.read(), name=file.name, max_megapixels=limit, apply_color_profile=to_srgb).pixels
    return (
        _halves(pixels, config.data.input_side)[0]
        if len(example.files) == 1 and config.data.kind == "pairs"
        else pixels
    )


def convert_arrays(arrays: Sequence[np.ndarray], schema: Schema) -> Converted:
    return _convert([_Picture(pixels) for pixels in arrays], None, schema)


def stored_size(size: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, int]:
    """An encoded picture's height and width: its own, or if that is far too much, the least that covers `shape`."""
    height, width = size[:2]
    if height <= KEPT_SCALE * shape[0] or width <= KEPT_SCALE * shape[1]:
        return height, width
    return max(shape[0], math.ceil(height * shape[1] / width)), max(shape[1], math.ceil(width * shape[0] / height))


def _convert(pictures: list[_Picture], mask: masks.Mask | None, schema: Schema) -> Converted:
    contents, row, extra = {}, np.zeros((), facts.ROW), dict[str, Any]()
    for index, (name, picture) in enumerate(zip(schema.shapes, pictures, strict=False)):
        shape = schema.shapes[name]
        if schema.storage == "encoded":
            contents[name], whole = _encode(picture, shape, schema.interpolation)
            fitted = images.fit(whole, shape, schema.interpolation, schema.fit)
        else:
            fitted = whole = images.fit(picture.pixels, shape, schema.interpolation, schema.fit)
            contents[name] = fitted.tobytes()
        row["sums"][index, : shape[2]] = facts.channel_sums(fitted)
        row["sizes"][index] = picture.pixels.shape[1::-1]
        row["is_deep"] |= fitted.itemsize == 2
    # Of a pair, the target: it is what a model could learn by heart.
    row["thumbnail"] = facts.thumbnail(whole)
    row["digest"] = facts.digest_of(*(np.ascontiguousarray(picture.pixels) for picture in pictures))
    first, second = pictures[0].pixels, pictures[-1].pixels if mask is None else mask.values
    aspects = [pixels.shape[1] / pixels.shape[0] for pixels in (first, second)]
    if max(aspects) / min(aspects) > 1 + ASPECT_TOLERANCE:
        sizes = [f"{name} is {p.shape[1]}x{p.shape[0]}" for name, p in zip(schema.shapes, (first, second), strict=True)]
        extra["aspects"] = f"aspect ratios differ: the {sizes[0]} and the {sizes[1].replace(' is', '')}"
    if mask is not None:
        contents["mask"] = _ranked_mask(mask, first.shape, schema, extra)
    row["stored_bytes"] = sum(map(len, contents.values()))
    return Converted(contents, row, extra)


def _encode(picture: _Picture, shape: tuple[int, ...], interpolation: str) -> tuple[bytes, np.ndarray]:
    """The file to store, and its pixels. Only what was lossy is stored as a JPEG."""
    pixels, size = picture.pixels, stored_size(picture.pixels.shape, shape)
    if picture.jpeg and size == pixels.shape[:2] and len(picture.jpeg) <= pixels.nbytes + METADATA_BYTES:
        return picture.jpeg, pixels
    pixels = images.fit(pixels, (*size, min(pixels.shape[2], shape[2])), interpolation)
    if picture.is_lossy and pixels.dtype == np.uint8 and interpolation != "nearest":
        content = images.encode(pixels, "stored.jpg")
        return content, images.decode(content, name="stored.jpg", max_megapixels=math.inf)
    return images.encode(pixels, "stored.png"), pixels


def _ranked_mask(mask: masks.Mask, picture_size: tuple[int, ...], schema: Schema, extra: dict[str, Any]) -> bytes:
    """Each pixel's rank among this mask's values, which go into `extra`: the classes depend on all the other masks."""
    found, shape = mask_classes.found_in(mask), schema.shapes["mask"]
    known = np.array(sorted(found.values)[: masks.IGNORED + 1])  # More than these end the job in any case.
    # On its picture's grid, so that whatever crops one crops the other alike.
    aligned = masks.fit(mask.values, stored_size(picture_size, shape) if schema.storage == "encoded" else picture_size)
    ranks = np.searchsorted(known, aligned).clip(max=len(known) - 1).astype(np.uint8)
    fitted = masks.fit(ranks, shape, schema.fit)
    extra |= {"mask": found.to_json(), "pixels": np.bincount(fitted.ravel(), minlength=len(known)).tolist()}
    return masks.encode(ranks) if schema.storage == "encoded" else fitted.tobytes()


def _halves(pixels: np.ndarray, input_side: str) -> list[np.ndarray]:
    half = pixels.shape[1] // 2
    if not half:
        raise images.UnreadableImageError("it is too narrow to hold two pictures side by side")
    halves = [pixels[:, :half], pixels[:, -half:]]
    return halves if input_side == "left" else halves[::-1]


def _is_lossy(content: bytes) -> bool:
    """JPEG, WebP that is not lossless, HEIC and AVIF."""
    return content.startswith(b"\xff\xd8") or content[8:16] == b"WEBPVP8 " or content[4:8] == b"ftyp"


def _looks_like_mask(pixels: np.ndarray, content: bytes) -> bool:
    """A few small numbers, with or without 255, or a few colours from a PNG's palette."""
    sample = pixels[:: max(1, pixels.shape[0] // 32), :: max(1, pixels.shape[1] // 32)]
    values = np.unique(sample.sum(axis=2))
    if content.startswith(b"\x89PNG") and content[25] == 3:
        return len(values) <= FEW_VALUES
    is_grey, is_small = sample == sample[..., :1], (sample < SMALL_NUMBER) | (sample == 255)
    return len(values) <= FEW_VALUES and bool((is_grey & is_small).all())
