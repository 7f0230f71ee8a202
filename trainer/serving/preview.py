"""What the try-it page shows for one input: an image file, or a list of numbers in JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.errors import InputError
from pipeline.artifacts.exports import MAX_NETWORK_PIXELS
from pipeline.formats import images, recognition
from pipeline.tasks.base import Bar
from trainer.serving import limits
from trainer.serving.inference import Fitted, Route
from trainer.serving.limits import RequestError

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

SHOWN_SIDE = 1600  # Of the input and of overlays. What the model draws comes at the input's own size.
BYTES_A_NUMBER = 64


def preview(export: "LoadedExport", content: bytes, *, full_resolution: bool = False) -> dict[str, Any]:
    """A `headline`, `pictures` and `rows` to show, and `bars` for the first rows."""
    try:
        route = Route(export, full_resolution=full_resolution, flag="the tick at full resolution")
    except InputError as error:
        raise RequestError(str(error)) from None
    schema, shown = export.schema, None
    if schema.holds_images:
        ((item, outputs),) = route.predict([_read(content, route)], 1)
        shown = item.shown
    else:
        batch = export.serve(_numbers(content, export)[None])
        outputs = {name: value[0] if np.ndim(value) else value for name, value in batch.items()}
    headline, bars, _, explained = route.task.present(outputs)
    pictures = {} if shown is None else {"input": images.encode_quickly(shown)}
    for name, field in route.spatial.items():  # Their files are what `shardline predict` writes.
        if field.is_overlaid:
            pictures[f"{name} over the input"] = images.encode_quickly(field.draw(outputs[name], schema, shown))
        pictures[name] = field.to_file(outputs[name], "output.png", schema)
        legend = field.legend(outputs[name], schema)
        bars += [Bar([own.name, f"{own.share:.1%} of the pixels"], own.share, own.colour) for own in legend]
    described = ([name, own.describe(outputs[name], schema)] for name, own in route.task.outputs.items())
    return {
        "headline": headline,
        "pictures": [[name, images.png_data_url(png)] for name, png in pictures.items()],
        "rows": [bar.cells for bar in bars] + [row for row in described if row[1] and row[0] not in explained],
        "bars": [{"share": bar.share if math.isfinite(bar.share) else 0, "colour": bar.colour} for bar in bars],
    }


def _read(content: bytes, route: Route) -> Fitted:
    """Reads the file as prepare does, which the `encoded` signature cannot: it knows no TIFF, WebP or profile."""
    most = limits.megapixels_for(content, route.schema.input.dtype)
    try:
        pixels = route.read(content, "The image", most).pixels
        limits.check_sides([pixels.shape[:2]])
        if route.full_resolution and math.prod(pixels.shape[:2]) > MAX_NETWORK_PIXELS:
            raise RequestError(
                "At full resolution this page takes up to 2048x2048 pixels. Shrink the image, "
                "or use `shardline predict --full_resolution`, which takes any size.",
                413,
            )
        return route.fit("input", pixels, SHOWN_SIDE)
    except recognition.UnreadableImageError as error:
        raise RequestError(f"The file cannot be read: {error}.") from None
    except recognition.TooLargeError:
        raise RequestError(f"The image has over {most} megapixels. Shrink it.", 413) from None


def _numbers(content: bytes, export: "LoadedExport") -> np.ndarray:
    shape = export.schema.input.shape
    count = math.prod(shape)
    try:
        values = json.loads(content) if len(content) <= BYTES_A_NUMBER * count else None
        numbers = np.array(values, np.float64).reshape(shape)
        if (np.abs(numbers) <= np.finfo(np.float32).max).all():
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise RequestError(f"This model takes numbers, not images. Send {count} finite numbers, as a JSON list.")
