"""Pictures through an export, as prepare reads them, for --mode=predict, shardline.load and the try-it page."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.artifacts.exports import FULL_RESOLUTION
from pipeline.formats import images, masks, recognition
from pipeline.formats.images import LEAST_16_BIT_WHITE, NEAR_BLACK
from trainer.serving import tiles

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

DEFAULT_SIGNATURE = "serving_default"
DRAWN_KINDS = ("picture", "mask")
MASK_SIDE = 2048  # A larger input's mask is drawn at this size, and enlarged.


class Fitted(NamedTuple):
    """One input, small enough to wait for the rest of its batch."""

    name: str
    size: tuple[int, ...]  # The height and width that it came in.
    pixels: np.ndarray  # As the export takes them.
    shown: np.ndarray | None  # An 8-bit copy to look at, of the part that the model sees.


def signature_for(export: "LoadedExport", *, full_resolution: bool, flag: str) -> str:
    """`flag` is how the user asked for it."""
    if full_resolution and FULL_RESOLUTION not in export.saved_model.signatures:
        raise InputError(f"The model {export.config.model.name} runs at one size only. Remove {flag}.")
    return FULL_RESOLUTION if full_resolution else DEFAULT_SIGNATURE


def check_depth(pixels: np.ndarray, export: "LoadedExport") -> None:
    if pixels.dtype == np.uint16 and export.schema.dtype == "uint8" and 0 < pixels.max() < LEAST_16_BIT_WHITE:
        raise recognition.UnreadableImageError(NEAR_BLACK)


def fit_input(pixels: np.ndarray, export: "LoadedExport", *, resize: bool) -> np.ndarray:
    """A decoded image with the model's channels and depth, and if asked its size, made just as prepare would."""
    shape, data = export.schema.shapes[export.schema.input_field], export.config.data
    # An encoded dataset keeps such a picture at its own size, and TensorFlow rounds unlike Pillow as it resizes it.
    is_kept = export.schema.storage == "encoded" and (
        pixels.shape[0] <= 2 * shape[0] or pixels.shape[1] <= 2 * shape[1]
    )
    wanted = shape if resize and not is_kept else (*pixels.shape[:2], shape[2])
    fitted = images.to_depth(images.fit(pixels, wanted, data.interpolation, data.fit), export.schema.dtype)
    return export.resized(fitted) if resize and is_kept else fitted


def fitted(
    name: str, pixels: np.ndarray, export: "LoadedExport", *, resize: bool = True, shown_side: int = 0
) -> Fitted:
    check_depth(pixels, export)
    if resize and _sizes_masks_itself(export):
        size = [min(side, MASK_SIDE) for side in pixels.shape[:2]]
        shrunk = images.fit(pixels, (*size, pixels.shape[2]), export.config.data.interpolation)
        taken = fit_input(shrunk, export, resize=False)
    else:
        taken = fit_input(pixels, export, resize=resize)
    shown = None
    if shown_side:
        seen = images.centre(pixels, taken.shape) if export.config.data.fit == "crop" else pixels
        scale = min(1, shown_side / max(seen.shape[:2]))
        size = [max(1, round(side * scale)) for side in seen.shape[:2]]
        shown = images.to_depth(images.fit(seen, (*size, seen.shape[2])), "uint8")
    return Fitted(name, pixels.shape[:2], taken, shown)


def predictions(
    export: "LoadedExport", inputs: Iterable[Fitted], batch_size: int, signature: str = DEFAULT_SIGNATURE
) -> Iterator[tuple[Fitted, dict[str, Any]]]:
    """Each input with its own row of every output, in order. One batch is in memory at a time."""
    remaining = iter(inputs)
    if signature == FULL_RESOLUTION:
        yield from ((item, tiles.predict(export, item.pixels)) for item in remaining)
        return
    while batch := list(itertools.islice(remaining, 1 if _sizes_masks_itself(export) else batch_size)):
        outputs = export.call(signature, {"image": np.stack([item.pixels for item in batch])})
        for index, item in enumerate(batch):
            yield item, {name: value[index] if np.ndim(value) else value for name, value in outputs.items()}


def at_input_size(drawn: np.ndarray, kind: str, size: tuple[int, ...], export: "LoadedExport") -> np.ndarray:
    """A picture or a mask, resized back.

    What was drawn for a cropped input covers only its centre. There a picture keeps the model's size, and a mask is
    put in its place, among ignored pixels.
    """
    if export.config.data.fit == "crop" and kind == "mask":
        whole = np.full((*size, *drawn.shape[2:]), masks.IGNORED, drawn.dtype)
        centre = images.centre(whole, drawn.shape)
        centre[:] = masks.fit(drawn, centre.shape)
        return whole
    if export.config.data.fit == "crop":
        return drawn
    if kind == "mask":
        return masks.fit(drawn, size)
    return images.fit(drawn, (*size, drawn.shape[2]), export.config.data.interpolation)


def chosen_names(class_names: np.ndarray) -> list[str]:
    """Of a row of the export's `class_names`, which is empty at each class that is not chosen."""
    return [name.decode() for name in class_names if name]


def _sizes_masks_itself(export: "LoadedExport") -> bool:
    """Given an input at its own size, an export enlarges scores and then chooses, which gives finer edges."""
    return "mask" in export.kinds().values() and export.config.data.fit != "crop"
