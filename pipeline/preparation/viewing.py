"""Chooses from a source's images how the model sees them: in what shape, over what background, and how stretched."""

import collections
import contextlib
import heapq
import math

import numpy as np

from configs.schema import Config, Data
from pipeline import tasks
from pipeline.formats import decoding, geometry, images, tiling
from pipeline.formats.recognition import UnreadableImageError
from pipeline.schema import Schema
from pipeline.sources.items import FileExample
from pipeline.tasks.base import Task

SAMPLE = 48
FARTHEST = 8  # A ratio of the sides.
# The least ratio that is not stretched; the parts of an octave that it is rounded to, so that a few more files seldom
# change it; and the parts of data.size that sides are multiples of, unless it is a multiple of DINOv2's patch.
ROUGHLY, CLOSELY = (1.7, 2, 16), (1.1, 12, 24)
PATCH = 14
UNTILED_SIDE, LARGEST_SIDE, MOST_PIXELS = 672, 4096, 4096 * 3072
LEAST_SIDE = 32
FAINT, LEAST_SHOWN, FEW_HIDDEN = 24, 0.02, 2
STRAY_IMAGES = 0.02


def fitted_to(examples: list[FileExample], config: Config) -> Config:
    """The config, with what a sample of the images says of data.size and data.background."""
    data, ratios, hidden = config.data, [], collections.Counter[str]()
    for example in heapq.nsmallest(SAMPLE, examples, key=lambda example: example.files[0].checksum or "~"):
        if not data.keep_aspect and (data.background or example.files[0].name.lower().endswith((".jpg", ".jpeg"))):
            continue
        with contextlib.suppress(OSError, UnreadableImageError):  # The job reports such a file.
            width, height = decoding.upright_size(content := example.files[0].read())
            ratios.append(math.log2(width / height))
            if not data.background and decoding.may_be_transparent(content):
                hidden.update(_hiding(content, example.files[0].name, config))
    best = min(images.BACKGROUNDS, key=lambda name: hidden[name] // FEW_HIDDEN)
    return config.with_data(size=_size(ratios, data), background=data.background or best)


def enlarged(task: Task, object_side: float, sources: np.ndarray, config: Config) -> tuple[int, ...] | None:
    """A size at which the small objects show, if this one is not it. `sources` are the images' heights and widths."""
    (wanted, least), size, tile = task.object_sides, np.array(task.schema.frame), config.model.tile_side
    if object_side >= wanted:
        return None
    # In eighths of an octave, so that a few more files seldom change it.
    factor = 2 ** (round(8 * math.log2(wanted / object_side)) / 8)
    native = float(np.median((sources / size).max(axis=1)))
    whole = (tiling.WHOLE_UP_TO * tile if tile else UNTILED_SIDE) / math.sqrt(size.prod())
    # Tiles cost many times as much, and pay only where the source has more pixels to give.
    is_tiled = tile and object_side * whole < least and native > 1.2 * whole
    most = min(LARGEST_SIDE / size.max(), math.sqrt(MOST_PIXELS / size.prod())) if is_tiled else whole
    if is_tiled and native <= min(1.15 * factor, 1.05 * most) and np.median(sources, axis=0).max() <= LARGEST_SIDE:
        return tuple(np.median(sources, axis=0).astype(int).tolist())
    # A backbone finds boxes better in an enlarged image. A mask has no more detail than its source.
    factor = min(factor, most, math.inf if task.truth == "boxes" and not is_tiled else native)
    return tuple((size * factor // PATCH * PATCH).astype(int).tolist()) if factor > 1.15 else None


def lost_objects(task: Task, object_side: float) -> list[str]:
    height, width = task.schema.frame or (0, 0)
    text = (
        f"At {width}x{height}, the smaller objects are {object_side:.1f} pixels across, and may be missed. "
        "If the images have more detail, raise data.size."
    )
    return [text] * (object_side < task.object_sides[1] / 2)


def levels(ranges: np.ndarray, schema: Schema, data: Data) -> tuple[int, ...]:
    """The 16-bit values to stretch between, from each training image's darkest and brightest. Empty for none."""
    if data.levels is False or len(schema.images) != 1:  # An output image would have to be stretched back.
        return ()
    low, high = np.quantile(ranges[:, 0], STRAY_IMAGES), np.quantile(ranges[:, 1], 1 - STRAY_IMAGES)
    if data.levels or not 0 < high - low < images.LEAST_16_BIT_WHITE:
        return data.levels or ()
    step = 2 ** max(0, int(math.log2(high - low)) - 3)  # Rounded outwards, so that a few more files seldom change them.
    return int(low // step * step), min(int(-(-high // step) * step), 2**16 - 1)


def _hiding(content: bytes, name: str, config: Config) -> list[str]:
    """The backgrounds against which hardly any of what is drawn would show."""
    samples = decoding.decode(content, name=name, max_megapixels=config.limits.max_megapixels).samples
    samples = images.to_8_bits(geometry.shrink(samples, 256, "nearest")).astype(int)
    drawn = samples[samples[..., -1] > 127][:, :-1]
    if samples.shape[2] not in (2, 4) or not 0 < len(drawn) < samples[..., 0].size:
        return []
    shares = {name: np.mean(abs(drawn - level).max(axis=1) > FAINT) for name, level in images.BACKGROUNDS.items()}
    return [name for name, shown in shares.items() if shown < LEAST_SHOWN]


def _size(ratios: list[float], data: Data) -> int | tuple[int, ...]:
    """Of about the same area, in the shape that most of the images have."""
    task = tasks.of_kind(data.kind)
    far, parts, steps = CLOSELY if task.keeps_shape else ROUGHLY
    if not (
        data.keep_aspect
        and len(task.schema_for(data).images) == 1
        and data.fit != "crop"
        and isinstance(data.size, int)
    ):
        return data.size
    # The quartile that is nearer to square, so that a mix of portraits and landscapes is stretched to a square.
    ratio = float(np.clip(0, *np.quantile(ratios or [0], (0.4, 0.6) if data.fit == "pad" else (0.25, 0.75))))
    if abs(ratio) < math.log2(far):
        return data.size
    steps = steps if data.size % PATCH else data.size // PATCH
    stretch = math.sqrt(min(max(2 ** (round(parts * ratio) / parts), 1 / FARTHEST), FARTHEST))
    return tuple(max(LEAST_SIDE, round(steps * factor) * data.size // steps) for factor in (1 / stretch, stretch))
