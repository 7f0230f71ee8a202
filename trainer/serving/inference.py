"""Images through an export, as prepare reads them, for `shardline predict`, shardline.load and the try-it page."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.artifacts.exports import FULL_RESOLUTION
from pipeline.fields import spatial
from pipeline.formats import geometry, images, recognition
from pipeline.formats.images import LEAST_16_BIT_WHITE, NEAR_BLACK, NOT_16_BITS
from pipeline.schema import Schema
from trainer.serving import tiles

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

DEFAULT_SIGNATURE = "serving_default"


class Fitted(NamedTuple):
    name: str
    size: tuple[int, ...]  # The height and width that it came in.
    pixels: np.ndarray  # As the export takes them.
    shown: np.ndarray | None  # An 8-bit copy to look at, of the part that the outputs cover.


class Route:
    """One signature of an export."""

    def __init__(
        self, export: "LoadedExport", *, full_resolution: bool, flag: str, min_score: float | None = None
    ) -> None:
        """`flag` is how the user asked for full resolution."""
        check_min_score(min_score, export.schema)
        self._min_score = min_score
        if full_resolution and FULL_RESOLUTION not in export.saved_model.signatures:
            raise InputError(f"The model {export.config.model.name} runs at one size only. Remove {flag}.")
        self.export, self.schema, self.full_resolution = export, export.schema, full_resolution
        self.task = export.task(FULL_RESOLUTION if full_resolution else DEFAULT_SIGNATURE)
        self.spatial = spatial(self.task.outputs)
        # Otherwise inputs are fitted here, so that they can be batched. The graph would give the same pixels.
        self.takes_whole = full_resolution or any(own.is_sized_in_graph for own in self.spatial.values())

    def read(self, content: bytes, name: str, max_megapixels: float) -> images.Picture:
        to_srgb, background = self.export.config.data.converts_profiles, self.schema.background
        return images.read(
            content, name=name, max_megapixels=max_megapixels, apply_color_profile=to_srgb, background=background
        )

    def fit(self, name: str, pixels: np.ndarray, shown_side: int = 0) -> Fitted:
        schema, field = self.schema, self.schema.images[self.schema.input_field]
        if pixels.dtype == np.uint16 and field.dtype == "uint8" and 0 < pixels.max() < LEAST_16_BIT_WHITE:
            raise recognition.UnreadableImageError(NEAR_BLACK)
        if pixels.dtype == np.uint8 and field.levels:
            raise recognition.UnreadableImageError(NOT_16_BITS.format(*field.levels))
        if self.takes_whole:
            seen, taken = (
                pixels,
                images.to_depth(geometry.fit(pixels, (*pixels.shape[:2], field.shape[2])), field.dtype),
            )
        else:
            seen, taken = geometry.crop(pixels, field.shape, schema.fit), field.fit(pixels, schema)
        shown = field.draw(geometry.shrink(seen, shown_side), schema) if shown_side else None
        return Fitted(name, pixels.shape[:2], taken, shown)

    def predict(self, inputs: Iterable[Fitted], batch_size: int) -> Iterator[tuple[Fitted, dict[str, Any]]]:
        """Each input with its own row of every output, at its own size. One batch is in memory at a time."""
        remaining = iter(inputs)
        if self.full_resolution:
            yield from ((item, tiles.predict(self.export, item.pixels)) for item in remaining)
        while batch := list(itertools.islice(remaining, 1 if self.takes_whole else batch_size)):
            pixels = batch[0].pixels[None] if len(batch) == 1 else np.stack([item.pixels for item in batch])
            outputs = self.export.serve(pixels)
            for index, item in enumerate(batch):
                row = {name: value[index] if np.ndim(value) else value for name, value in outputs.items()}
                row |= {name: own.restore(row[name], item.size, self.schema) for name, own in self.task.outputs.items()}
                yield item, self.task.select(row, self._min_score)


def check_min_score(min_score: float | None, schema: Schema) -> None:
    if min_score is not None and "boxes" not in schema.fields:
        raise InputError("min_score is for a detector, and this model gives no boxes. Leave it out.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"min_score is {min_score}. Pass a number from 0 to 1.")
