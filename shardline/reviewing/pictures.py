"""An item's images, as a browser can show them. No file is passed on as it is."""

import contextlib
import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from configs.errors import InputError
from pipeline.formats import boxes, geometry, images
from pipeline.formats.recognition import UnreadableImageError
from pipeline.preparation import converting
from pipeline.tasks.detection import edits
from pipeline.tasks.detection.task import Detection
from shardline.reviewing.catalog import Catalog, Item


class UnshownError(InputError):
    pass


CLOSE_UP_MARGIN = 80


def upright(item: Item, catalog: Catalog) -> np.ndarray:
    """The input, at its own size."""
    config = catalog.config.with_data(background=catalog.schema.background)
    try:
        if item.labels is None:
            return converting.read_image(item.file.read(), item.file.name, config).pixels
        return converting.read_images(item.example, catalog.task, config)[0] if item.pixels is None else item.pixels
    except (UnreadableImageError, OSError) as error:
        raise UnshownError(f"{item.file.name} cannot be read: {error}.") from None


def shown(item: Item, catalog: Catalog, side: int) -> bytes:
    """A JPEG within `side`, or with no side a PNG of every pixel."""
    image = None
    if side and len(catalog.schema.images) == 1 and item.file.name.lower().endswith((".jpg", ".jpeg")):
        with contextlib.suppress(OSError, Image.DecompressionBombError):  # Several times faster than a whole decode.
            opened = Image.open(io.BytesIO(item.file.read()), formats=["JPEG"])
            opened.draft("RGB", (side, side))
            image = ImageOps.exif_transpose(opened).convert("RGB")
    if image is None:
        pixels = catalog.schema.images[catalog.schema.input_field].draw(upright(item, catalog), catalog.schema)
        if not side:
            return images.encode_quickly(pixels)
        image = images.to_pillow(pixels)
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def heat_layer(heat: np.ndarray) -> bytes:
    """It lies over the image, and dims what did not count."""
    layer = np.concatenate([np.zeros_like(heat), ((255 - heat) * 0.85).astype(np.uint8)], axis=2)
    Image.fromarray(layer).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def truth(item: Item, catalog: Catalog) -> list[list[Any]]:
    """The ground truth's images as they were trained on, each as its title and its address."""
    if not (item.stored and catalog.dataset):
        return []
    (split, row), schema, drawn = item.stored, catalog.schema, []
    example, (first, *others) = catalog.dataset.fetch(split, [row])[row], schema.spatial.items()
    below = first[1].draw(geometry.shrink(upright(item, catalog), 800), schema)
    if isinstance(task := catalog.task, Detection):
        size = example["size"].astype(int).tolist()
        rows = task.schema.fields["boxes"].restore(example["boxes"], size, schema)
        pictures, window = {"ground truth": rows}, np.s_[:, :]
        if item.suspect:  # Both are close-ups, or the change is lost among the other boxes.
            changes = edits.parse(item.suspect[1][0], schema.classes, "")
            pictures["as suggested"] = edits.apply(rows, changes, size, "")
            points = boxes.scaled(np.array(changes), size, below.shape)[:, :4].reshape(-1, 2).astype(int)
            start, end = (points.min(axis=0) - CLOSE_UP_MARGIN).clip(0), points.max(axis=0) + CLOSE_UP_MARGIN
            window = np.s_[start[1] : end[1], start[0] : end[0]]
        for title, own in pictures.items():
            pixels = task.draw_truth(below, boxes.scaled(own, size, below.shape), max(below.shape))
            drawn.append([title, images.png_data_url(images.encode_quickly(pixels[window]))])
    for name, field in (own for own in others if not own[1].is_blank(example[own[0]])):
        pixels = field.draw(field.restore(example[name], below.shape, schema), schema, below)
        drawn.append(["ground truth", images.png_data_url(images.encode_quickly(pixels))])
    return drawn
