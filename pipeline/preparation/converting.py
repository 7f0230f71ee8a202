"""What a worker does: decodes each file once, and caches what a record will hold of it, with facts about it."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from configs.schema import Config
from pipeline.files import content_cache
from pipeline.files.content_cache import Cache, Table
from pipeline.formats import geometry, images
from pipeline.formats.records import digest_of
from pipeline.schema import Schema
from pipeline.sources.items import FileExample, Rejection
from pipeline.tasks.base import Task

ASPECT_TOLERANCE = 0.02
KEPT_AREA = 4  # A JPEG up to this many times the needed area stays as it is. That covers 500x375 photos at 224.
METADATA_BYTES = 2**16  # A JPEG with more than this beyond its raw pixels carries something else, such as a video.
THUMBNAIL_SIDE = 16
STRAY_PIXELS = 0.1  # In percent. A sensor has dead and hot ones.


def key_of(example: FileExample) -> str:
    parts = [str(file.checksum) for file in example.files] + [json.dumps(example.legend)] * bool(example.legend)
    return content_cache.key_of(" ".join(parts + ["synthetic"] * example.is_synthetic).encode())


def convert_files(examples: Sequence[FileExample], task: Task, config: Config, cache: Cache) -> list[Rejection]:
    keys, values, tables, rejected = [], [], [], []
    for example in examples:
        result = convert(example, task, config)
        if isinstance(result, Rejection):
            rejected.append(result)
        else:
            keys.append(key_of(example))
            values.append(result[0])
            tables.append(result[1])
    if keys:
        cache.put(keys, values, content_cache.join(tables))
    return rejected


def convert_arrays(
    arrays: Sequence[np.ndarray], schema: Schema, *, wants_thumbnails: bool, kept: Sequence[int] = ()
) -> tuple[list[list[bytes]], Table]:
    """From a batch for each image field to each field's stored bytes. A field in `kept` is left to its source file."""
    count, stored = len(arrays[0]), list[list[bytes]]()
    facts: Table = {
        "digest": np.fromiter(
            map(digest_of, *map(np.ascontiguousarray, arrays)), np.uint64, count
        ),  # Of the source's pixels.
        "sizes": np.zeros((count, 2, 2), np.int32),  # [image, (height, width)] in the source, or zeros.
        "moments": np.zeros((count, 2, 3, 2)),  # [image, channel, (mean, mean square)], where white is 1.
        "is_deep": np.full(count, any(batch.itemsize == 2 for batch in arrays)),
        "levels": np.tile(np.array([0, 2**16 - 1], np.uint16), (count, 1)),  # The input's darkest and brightest.
    }
    if not schema.holds_images:
        return [_rows(batch) for batch in arrays], facts
    for index, (batch, field) in enumerate(zip(arrays, schema.images.values(), strict=True)):
        fitted = batch
        if batch.shape[1:] != field.shape:
            fitted = np.stack([geometry.fit(own, field.shape, schema.interpolation, schema.fit) for own in batch])
        if index in kept or schema.storage == "raw":
            stored.append([b""] * count if index in kept else _rows(fitted))
        else:  # A reader fits it, so an image that is smaller than the model's stays small.
            stored.append(list(map(images.encode_quickly, batch if batch.size < fitted.size else fitted)))
        if index == 0 and fitted.itemsize == 2:
            facts["levels"][:] = np.percentile(fitted.reshape(count, -1), (STRAY_PIXELS, 100 - STRAY_PIXELS), axis=1).T
        facts["sizes"][:, index] = batch.shape[1:3]
        for channel, plane in enumerate(np.moveaxis(fitted.reshape(count, -1, field.shape[2]), 2, 0)):
            sums = np.stack([plane.sum(1, np.uint64), np.square(plane, dtype=np.uint32).sum(1, np.uint64)], axis=1)
            facts["moments"][:, index, channel] = (
                sums / plane.shape[1] / float(np.iinfo(plane.dtype).max) ** np.array([1, 2])
            )
    if wants_thumbnails:  # Of a pair, the target's: it is what a model could learn by heart.
        facts["thumbnail"] = np.stack(list(map(_thumbnail, fitted)))
    return stored, facts


def read_images(example: FileExample, task: Task, config: Config) -> list[np.ndarray]:
    """Upright, at their own sizes, one for each image field."""
    read = [read_image(file.read(), file.name, config).pixels for file in example.files[: len(task.schema.images)]]
    return [_synthetic(example, read[0], task)[0]] if example.is_synthetic else task.arrange(read, b"", config.data)[0]


def convert(example: FileExample, task: Task, config: Config) -> tuple[bytes, Table] | Rejection:
    schema, read, contents, notes = task.schema, list[images.Picture](), list[bytes](), list[tuple[int, str]]()
    truth: list[bytes] = []
    extra: dict[str, Any] = {}
    try:
        for index, file in enumerate(example.files):
            contents.append(file.read())
            if index < len(schema.images):
                read.append(read_image(contents[-1], file.name, config))
                notes += [(index, note) for note in read[-1].notes]
            else:
                content, extra = task.read_truth(contents[-1], file.name, read[0], example.legend, config)
                truth, notes = [content], notes + [(index, note) for note in extra.pop("notes")]
        pixels, arranged = task.arrange([image.pixels for image in read], contents[-1], config.data)
    except (images.UnreadableImageError, OSError) as error:
        reason = f"it cannot be opened ({error.strerror})" if isinstance(error, OSError) else str(error)
        return Rejection(file.name, example.id, example.split, reason)
    sizes = [own.shape[:2] for own in pixels] + ([extra.pop("size")] if truth else [])
    if example.is_synthetic:
        pixels[0], *truth = _synthetic(example, pixels[0], task)
        read.clear()  # Its file cannot stand in for it.
    truth += [b"-"] * (len(schema.spatial) - len(pixels) - len(truth))  # The task fills in a mask that is missing.
    area = math.prod(schema.input.shape[:2])
    kept = [
        index
        for index, image in enumerate(read if schema.storage == "encoded" and len(read) == len(pixels) else ())
        if image.is_plain_jpeg
        and math.prod(image.pixels.shape[:2]) <= KEPT_AREA * area
        and len(contents[index]) <= image.pixels.nbytes + METADATA_BYTES
    ]
    stored, facts = convert_arrays([own[None] for own in pixels], schema, wants_thumbnails=True, kept=kept)
    parts = [column[0] for column in stored] + truth
    if max(aspects := [width / height for height, width in sizes]) > min(aspects) * (1 + ASPECT_TOLERANCE):
        named = (f"the {name} is {size[1]}x{size[0]}" for name, size in zip(schema.fields, sizes, strict=False))
        extra["aspects"] = f"aspect ratios differ: {' and '.join(named)}"
    if "size" in schema.fields:
        extra["orientation"] = read[0].orientation
    extra |= arranged | ({"notes": notes} if notes else {})
    facts["extra"] = np.array([json.dumps(extra) if extra else ""], "S")
    facts["parts"] = np.array([list(map(len, parts))])
    facts["bytes"] = facts["parts"].sum(axis=1) + sum(len(contents[index]) for index in kept)
    return b"".join(parts), facts


def read_image(content: bytes, name: str, config: Config) -> images.Picture:
    limit, to_srgb = config.limits.max_megapixels, config.data.converts_profiles
    return images.read(
        content,
        name=name,
        max_megapixels=limit,
        apply_color_profile=to_srgb,
        background=config.data.background or "white",
    )


def _synthetic(example: FileExample, pixels: np.ndarray, task: Task) -> tuple[np.ndarray, bytes]:
    return task.synthesize(pixels, int(key_of(example)[:7], 16))


def _rows(batch: np.ndarray) -> list[bytes]:
    """Seen as one opaque value a row, an array becomes a list of bytes in a single call."""
    return list(np.ascontiguousarray(batch).reshape(-1).view(f"V{batch[0].nbytes}").tolist())


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    if pixels.itemsize == 2 and (span := int(np.ptp(pixels))) < images.LEAST_16_BIT_WHITE:  # Or it would be flat.
        pixels = (pixels - pixels.min()) / np.float32(max(1, span))
    grey = images.to_pillow(pixels).convert("L")
    return np.asarray(grey.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR))
