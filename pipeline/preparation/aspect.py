"""Gives the model the shape of a source's images, where they are far from square."""

import contextlib
import heapq
import math

import numpy as np

from configs.schema import Config
from pipeline import tasks
from pipeline.formats import decoding
from pipeline.formats.recognition import UnreadableImageError
from pipeline.sources.items import FileExample

SAMPLE = 48
FAR, FARTHEST = 1.7, 8  # Ratios of the sides. 3:2 is stretched, and 16:9 is not.
STEPS = 16  # Sides are multiples of this part of data.size: at 224, of DINOv2's patch.
LEAST_SIDE = 32


def fitted_to(examples: list[FileExample], config: Config) -> Config:
    """The config with a data.size of about the same area, in the shape that most of the images have."""
    data, ratios = config.data, []
    is_one_image = len(tasks.of_kind(data.kind).schema_for(data).images) == 1
    if not (data.keep_aspect and is_one_image and data.fit == "stretch" and isinstance(data.size, int)):
        return config
    for example in heapq.nsmallest(SAMPLE, examples, key=lambda example: example.files[0].checksum or "~"):
        with contextlib.suppress(OSError, UnreadableImageError):  # The job reports such a file.
            width, height = decoding.upright_size(example.files[0].read())
            ratios.append(math.log2(width / height))
    # The quartile that is nearer to square, so that a mix of portraits and landscapes stays square.
    ratio = float(np.clip(0, *np.quantile(ratios or [0], (0.25, 0.75))))
    if abs(ratio) < math.log2(FAR):
        return config
    # In half octaves, so that a few more files seldom change it.
    stretch = math.sqrt(min(max(2 ** (round(2 * ratio) / 2), 1 / FARTHEST), FARTHEST))
    size = tuple(max(LEAST_SIDE, round(STEPS * factor) * data.size // STEPS) for factor in (1 / stretch, stretch))
    return config.model_copy(update={"data": data.model_copy(update={"size": size})})
