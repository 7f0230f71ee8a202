"""What the try-it page shows for one input: an image file, or a list of numbers in JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.errors import InputError
from pipeline.artifacts.exports import MAX_NETWORK_PIXELS
from pipeline.formats import images, overlays, recognition
from pipeline.tasks.base import Bar
from trainer.exporting import rest
from trainer.serving import limits
from trainer.serving.inference import Fitted, Route
from trainer.serving.limits import RequestError

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

SHOWN_SIDE = 1600  # Of the input and of overlays. What the model draws comes at the input's own size.
BYTES_A_NUMBER = 64


def preview(
    export: "LoadedExport", content: bytes, *, full_resolution: bool = False, legends: bool = True
) -> dict[str, Any]:
    """A `headline`, `pictures` and `rows` to show, and `bars` for the first rows."""
    route, schema, shown = _route(export, full_resolution), export.schema, None
    if schema.holds_images:
        ((item, outputs),) = route.predict([_read(content, route)], 1)
        shown = item.shown
    else:
        batch = export.serve(_numbers(content, export)[None])
        outputs = {name: value[0] if np.ndim(value) else value for name, value in batch.items()}
    headline, bars, _, explained, warning = route.task.present(outputs)
    headline += f"; {warning}" * bool(warning)
    pictures = {} if shown is None else {"input": images.encode_quickly(shown)}
    if shown is not None and (overlay := route.task.overlay(outputs, shown, item.size)) is not None:
        pictures["prediction"] = images.encode_quickly(overlay)
    for name, field in route.spatial.items():  # Their files are what `shardline predict` writes.
        legend = field.legend(outputs[name], schema)
        if field.is_overlaid:
            drawn = field.draw(outputs[name], schema, shown)
            drawn = overlays.with_legend(drawn, legend) if legends else drawn
            pictures[f"{name} over the input"] = images.encode_quickly(drawn)
        pictures[name] = field.to_file(outputs[name], "output.png", schema)
        bars += [Bar([own.name, f"{own.share:.1%} of the pixels"], own.share, own.colour) for own in legend]
    described = ([name, own.describe(outputs[name], schema)] for name, own in route.task.outputs.items())
    return {
        "headline": headline,
        "pictures": [[name, images.png_data_url(png)] for name, png in pictures.items()],
        "rows": [bar.cells for bar in bars] + [row for row in described if row[1] and row[0] not in explained],
        "bars": [{"share": bar.share if math.isfinite(bar.share) else 0, "colour": bar.colour} for bar in bars],
    }


def predict_file(export: "LoadedExport", content: bytes, *, full_resolution: bool = False) -> dict[str, Any]:
    """A row of `predictions`, as the signature `encoded` would give it, for a file of any format."""
    if not export.schema.holds_images:
        raise RequestError(
            'This model takes numbers, not files. Send {"instances": ...} to /v1/models/default:predict.'
        )
    route = _route(export, full_resolution)
    ((_, outputs),) = route.predict([_read(content, route)], 1)
    for name, field in route.spatial.items():
        outputs[f"{name}_bytes"] = field.to_file(outputs.pop(name), "output.png", export.schema)
    return {name: rest.to_json(name, own) for name, own in outputs.items()}


def _route(export: "LoadedExport", full_resolution: bool) -> Route:
    try:
        return Route(export, full_resolution=full_resolution, flag="full resolution from the request")
    except InputError as error:
        raise RequestError(str(error)) from None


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
