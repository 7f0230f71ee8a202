"""Chooses from a source's images how the model sees them: in what shape, over what background, and how stretched."""

import collections
import contextlib
import heapq
import math

import numpy as np

from configs.schema import Config, Data
from pipeline import tasks
from pipeline.formats import decoding, geometry, images
from pipeline.formats.recognition import UnreadableImageError
from pipeline.schema import Schema
from pipeline.sources.items import FileExample

SAMPLE = 48
FARTHEST = 8  # A ratio of the sides.
# The least ratio that is not stretched; the parts of an octave that it is rounded to, so that a few more files seldom
# change it; and the parts of data.size that sides are multiples of, which at 224 and at 336 are DINOv2's patches.
ROUGHLY, CLOSELY = (1.7, 2, 16), (1.1, 12, 24)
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
        and data.fit == "stretch"
        and isinstance(data.size, int)
    ):
        return data.size
    # The quartile that is nearer to square, so that a mix of portraits and landscapes stays square.
    ratio = float(np.clip(0, *np.quantile(ratios or [0], (0.25, 0.75))))
    if abs(ratio) < math.log2(far):
        return data.size
    stretch = math.sqrt(min(max(2 ** (round(parts * ratio) / parts), 1 / FARTHEST), FARTHEST))
    return tuple(max(LEAST_SIDE, round(steps * factor) * data.size // steps) for factor in (1 / stretch, stretch))
