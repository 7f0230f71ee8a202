"""An image of any size through the `full_resolution` signature: whole if the network can take it, or else in tiles."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline.artifacts.exports import FULL_RESOLUTION, MAX_NETWORK_PIXELS
from pipeline.formats.recognition import TooLargeError

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

SIDE = 1024
# Tiles overlap by at least this and start on multiples of it, so that a U-Net of up to 8 levels halves them alike.
OVERLAP = 256


class Span(NamedTuple):
    """A tile's extent along one axis."""

    places: slice
    weights: np.ndarray  # Over all spans, they add up to 1 at each place.
    earlier: np.ndarray  # The sum of those of the spans before it.


def count(export: "LoadedExport", size: tuple[int, ...]) -> int:
    """How many calls an image takes. Raises TooLargeError if it needs tiles, and the outputs can't be joined."""
    if _fits_whole(size):
        return 1
    for name, field in export.task(FULL_RESOLUTION).outputs.items():
        if not field.is_spatial:
            raise _untileable(size, f"the output {name} is not an image or a mask")
    return len(_extents(size[0])) * len(_extents(size[1]))


def predict(export: "LoadedExport", pixels: np.ndarray) -> dict[str, Any]:
    """The outputs for one image, which has the model's channels and depth. Beside them, it holds one tile."""
    if count(export, pixels.shape) == 1:
        return _call(export, pixels)
    fields, columns = export.task(FULL_RESOLUTION).outputs, list(spans(pixels.shape[1]))
    joined: dict[str, np.ndarray] = {}
    for row in spans(pixels.shape[0]):
        for column in columns:
            tile = pixels[row.places, column.places]
            # This tile's part in a running weighted mean, which needs no float copy of the whole image.
            weights = np.outer(row.weights, column.weights)
            share = (weights / (row.earlier[:, None] + np.outer(row.weights, column.earlier) + weights))[..., None]
            for name, drawn in _call(export, tile).items():
                if drawn.shape[:2] != tile.shape[:2]:
                    raise _untileable(pixels.shape, f"the output {name} does not have its input's size")
                if name not in joined:
                    joined[name] = np.zeros((*pixels.shape[:2], drawn.shape[2]), drawn.dtype)
                below = joined[name][row.places, column.places]
                if fields[name].is_categorical:
                    np.copyto(below, drawn, where=share > 0.5)
                else:
                    below[:] = np.rint(below + share * (drawn.astype(np.float32) - below))
    return joined


def spans(length: int) -> Iterator[Span]:
    extents = _extents(length)
    total, earlier = np.zeros(length, np.float32), np.zeros(length, np.float32)
    for places in extents:
        total[places] += _window(places, length)
    for places in extents:
        weights = _window(places, length) / total[places]
        yield Span(places, weights, earlier[places].copy())
        earlier[places] += weights


def _extents(length: int) -> list[slice]:
    """The last starts early enough to be nearly whole, since a sliver would be normalised unlike the rest."""
    last = max(0, math.ceil((length - SIDE) / OVERLAP)) * OVERLAP
    return [slice(start, min(start + SIDE, length)) for start in (*range(0, last, SIDE - OVERLAP), last)]


def _window(places: slice, length: int) -> np.ndarray:
    """Fades with no kink to nearly nothing at a cut edge, where the network has seen padding."""
    centres = np.arange(places.start, places.stop) + 0.5
    distances = np.full(len(centres), float(OVERLAP))
    for edge in {places.start, places.stop} - {0, length}:
        distances = np.minimum(distances, np.abs(centres - edge))
    return np.asarray(np.sin(distances / OVERLAP * np.pi / 2) ** 2, np.float32)


def _fits_whole(size: tuple[int, ...]) -> bool:
    """A U-Net pads its input, which makes a long thin strip many times larger."""
    padded = math.prod(side + -side % OVERLAP for side in size[:2])
    return size[0] * size[1] <= MAX_NETWORK_PIXELS and padded <= 2 * MAX_NETWORK_PIXELS


def _call(export: "LoadedExport", pixels: np.ndarray) -> dict[str, Any]:
    outputs = export.call(FULL_RESOLUTION, {"image": pixels[None]})
    return {name: value[0] if np.ndim(value) else value for name, value in outputs.items()}


def _untileable(size: tuple[int, ...], reason: str) -> TooLargeError:
    return TooLargeError(
        f"At full resolution {size[1]}x{size[0]} pixels need tiles, and {reason}. Shrink the image to 2048x2048."
    )
