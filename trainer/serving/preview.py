"""What the try-it page shows for one input: an image file, or a list of numbers in JSON."""

import itertools
import json
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline.artifacts.exports import FULL_RESOLUTION, MAX_NETWORK_PIXELS
from pipeline.formats import images, masks, overlays, recognition
from trainer.serving import inference, limits, table
from trainer.serving.limits import RequestError

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

SHOWN_SIDE = 1600  # Of the input and of overlays. What the model draws comes at the input's own size.
SHOWN_VALUES = 10
BYTES_A_NUMBER = 64


class _Bar(NamedTuple):
    cells: list[str]
    share: float
    colour: str | None = None


def preview(export: "LoadedExport", content: bytes, *, full_resolution: bool = False) -> dict[str, Any]:
    """`pictures` and `rows` to show, and `bars` for the first rows, which are those of classes."""
    if full_resolution and FULL_RESOLUTION not in export.saved_model.signatures:
        raise RequestError("This model runs at one size only.")
    signature = FULL_RESOLUTION if full_resolution else inference.DEFAULT_SIGNATURE
    kinds = export.kinds(signature)
    if export.schema.holds_images:
        ((item, outputs),) = inference.predictions(export, [_read(content, export, full_resolution)], 1, signature)
        pictures = _pictures(item, outputs, export, signature)
    else:
        batch = export.serve(_numbers(content, export)[None])
        outputs, pictures = {name: value[0] if np.ndim(value) else value for name, value in batch.items()}, {}
    bars, rows = _class_bars(outputs, export.schema.classes), []
    for name, value in outputs.items():
        if kinds[name] == "mask":
            bars += _legend(value, export)
        elif kinds[name] != "picture" and not table.is_said_by_classes(name, outputs, kinds):
            rows.append([name, _first_values(value, kinds[name])])
    return {
        "pictures": [[name, images.png_data_url(png)] for name, png in pictures.items()],
        "rows": [bar.cells for bar in bars] + rows,
        "bars": [{"share": bar.share if math.isfinite(bar.share) else 0, "colour": bar.colour} for bar in bars],
    }


def _read(content: bytes, export: "LoadedExport", full_resolution: bool) -> inference.Fitted:
    """Reads the file as prepare does, which the `encoded` signature cannot: it knows no TIFF, WebP or profile."""
    most, to_srgb = limits.megapixels_for(content), export.config.data.converts_profiles
    if export.schema.dtype == "uint16" and "picture" in export.kinds().values():  # Its PNGs hardly compress.
        most = limits.MAX_DECODED_MEGAPIXELS // 4
    try:
        picture = images.read(content, name="The image", max_megapixels=most, apply_color_profile=to_srgb)
        inference.check_depth(picture.pixels, export)
    except recognition.UnreadableImageError as error:
        raise RequestError(f"The file cannot be read: {error}.") from None
    except recognition.TooLargeError:
        raise RequestError(f"The image has over {most} megapixels. Shrink it.", 413) from None
    limits.check_sides([picture.pixels.shape[:2]])
    if full_resolution and math.prod(picture.pixels.shape[:2]) > MAX_NETWORK_PIXELS:
        raise RequestError(
            "At full resolution this page takes up to 2048x2048 pixels. Shrink the image, "
            "or use `shardline train --mode=predict --full_resolution`, which takes any size.",
            413,
        )
    return inference.fitted("input", picture.pixels, export, resize=not full_resolution, shown_side=SHOWN_SIDE)


def _numbers(content: bytes, export: "LoadedExport") -> np.ndarray:
    shape = export.schema.shapes[export.schema.input_field]
    count = math.prod(shape)
    try:
        values = json.loads(content) if len(content) <= BYTES_A_NUMBER * count else None
        numbers = np.array(values, np.float64).reshape(shape)
        if (np.abs(numbers) <= np.finfo(np.float32).max).all():
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise RequestError(f"This model takes numbers, not images. Send {count} finite numbers, as a JSON list.")


def _pictures(
    item: inference.Fitted, outputs: dict[str, Any], export: "LoadedExport", signature: str
) -> dict[str, bytes]:
    """PNG files. Those of outputs hold what prediction writes, so that they can be saved."""
    assert item.shown is not None
    schema, pictures = export.schema, {"input": images.encode_quickly(item.shown)}
    for name, kind in sorted(export.kinds(signature).items()):
        if kind not in inference.DRAWN_KINDS:
            continue
        drawn = outputs[name]
        sized = drawn if signature == FULL_RESOLUTION else inference.at_input_size(drawn, kind, item.size, export)
        if kind == "mask":
            overlay = overlays.overlay(item.shown, drawn, schema.colours)
            pictures[f"{name} over the input"] = images.encode_quickly(overlay)
        pictures[name] = masks.encode_palette(sized, schema.colours) if kind == "mask" else images.encode_quickly(sized)
    return pictures


def _class_bars(outputs: dict[str, Any], classes: tuple[str, ...]) -> list[_Bar]:
    """The likeliest classes; with several labels, all that are chosen come first, and say so."""
    if not table.is_classification(outputs):
        return []
    chosen = set(inference.chosen_names(outputs.get("class_names", ())))
    pairs = zip(outputs["probabilities"].tolist(), classes, strict=True)
    # Of equals the first, as the export's own choice is.
    ranked = sorted(pairs, key=lambda pair: (pair[1] not in chosen, -pair[0]))
    return [
        _Bar([name, f"{share:.1%}", *(["chosen" * (name in chosen)] if "class_names" in outputs else [])], share)
        for share, name in ranked[: max(SHOWN_VALUES, len(chosen))]
    ]


def _legend(numbers: np.ndarray, export: "LoadedExport") -> list[_Bar]:
    entries = overlays.legend(numbers, export.schema.classes, export.schema.colours)
    return [_Bar([entry.name, f"{entry.share:.1%} of the pixels"], entry.share, entry.colour) for entry in entries]


def _first_values(value: Any, kind: str) -> str:
    is_float = np.asarray(value).dtype.kind == "f"
    texts = (f"{number:.6g}" for number in np.ravel(value)) if is_float else table.as_texts(value, kind)
    rest = f" … ({np.size(value):,} values)" if np.size(value) > SHOWN_VALUES else ""
    return " ".join(itertools.islice(texts, SHOWN_VALUES)) + rest
