"""Augmentation of whole batches, [batch, height, width, channels], with one setting per example.

It is all gathers and arithmetic, so it runs in tf.data and under XLA alike.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf

from configs.schema import Augment
from configs.sections.base import Fill, Interpolation
from trainer.kernels import colours
from trainer.kernels.resampling import grid, per_example, pixels_at, stretched_rows, turned
from trainer.randomness import Random


def flip(images: tf.Tensor, chosen: tf.Tensor, *, vertical: bool = False) -> tf.Tensor:
    """Mirrors the examples for which `chosen`, [batch], is true."""
    return tf.where(chosen[:, None, None, None], tf.reverse(images, [1 if vertical else 2]), images)


def crop(images: tf.Tensor, top: tf.Tensor, left: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    rows, columns = grid(*size)
    return pixels_at(images, rows + per_example(top), columns + per_example(left), "nearest", 0)


def resized_crop(
    images: tf.Tensor,
    top: tf.Tensor,
    left: tf.Tensor,
    height: tf.Tensor,
    width: tf.Tensor,
    *,
    interpolation: Interpolation = "bilinear",
) -> tf.Tensor:
    """Stretches a window over the whole image. Its edges are in pixels, and may lie between them."""
    for first, length in ((top, height), (left, width)):
        stretched = stretched_rows(images, tf.cast(first, tf.float32), tf.cast(length, tf.float32), interpolation)
        images = tf.transpose(stretched, (0, 2, 1, 3))
    return images


def shift(
    images: tf.Tensor, down: tf.Tensor, right: tf.Tensor, *, fill: Fill = "reflect", fill_value: float = 0
) -> tf.Tensor:
    """Moves each image by whole pixels."""
    rows, columns = grid(*images.shape[1:3])
    return pixels_at(images, rows - per_example(down), columns - per_example(right), fill, fill_value)


def rotate(
    images: tf.Tensor,
    degrees: tf.Tensor,
    *,
    interpolation: Interpolation = "bilinear",
    fill: Fill = "reflect",
    fill_value: float = 0,
) -> tf.Tensor:
    """Turns each image anticlockwise about its centre. Bilinear needs floats; nearest invents no new values."""
    degrees = tf.broadcast_to(degrees, (images.shape[0] or tf.shape(images)[0],))
    return turned(images, degrees, interpolation, fill, fill_value, (None, None), use_xla=False)


def cutout(images: tf.Tensor, top: tf.Tensor, left: tf.Tensor, side: int, *, fill_value: float = 0.5) -> tf.Tensor:
    """Blanks a square, which may hang over the edge."""
    rows, columns = grid(*images.shape[1:3])
    rows, columns = rows - per_example(top), columns - per_example(left)
    inside = (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)
    return tf.where(inside[..., None], tf.cast(fill_value, images.dtype), images)


def recolour(
    images: tf.Tensor,
    *,
    brightness: tf.Tensor | None = None,
    contrast: tf.Tensor | None = None,
    saturation: tf.Tensor | None = None,
    hue: tf.Tensor | None = None,
) -> tf.Tensor:
    """In that order, on pixels in 0-1. The first three are factors, and `hue` is a share of a full turn."""
    changes = [(colours.brighten, brightness), (colours.stretch_contrast, contrast)]
    if images.shape[3] == 3:
        changes += [(colours.saturate, saturation), (colours.turn_hue, hue)]
    planes = tf.unstack(tf.transpose(images, (3, 0, 1, 2)))  # A CPU is slow to broadcast over three channels.
    for change, amount in changes:
        if amount is not None:
            planes = change(planes, tf.cast(amount, images.dtype)[:, None, None])
    return tf.transpose(tf.stack(planes), (1, 2, 3, 0))


def moved_boxes(boxes: tf.Tensor, move: Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    """The bounds of their corners, once `move` has taken the x and y of those, each [batch, box, 4]."""
    left, top, right, bottom = tf.unstack(boxes[..., :4], axis=2)
    both = move(tf.stack([left, right, left, right], 2), tf.stack([top, top, bottom, bottom], 2))
    bounds = [reduce(own, axis=2, keepdims=True) for reduce in (tf.reduce_min, tf.reduce_max) for own in both]
    return tf.concat([*bounds, boxes[..., 4:]], axis=2)


def augment(
    fields: Mapping[str, tf.Tensor],
    settings: Augment,
    random: Random,
    alternating: tf.Tensor | None = None,
    *,
    use_xla: bool = True,
    masks: Collection[str] = (),
    ignored_value: int = 0,
) -> dict[str, tf.Tensor]:
    """Draws a transform per example and applies it alike to every field, such as input and target.

    `alternating`, [batch], says which examples to mirror when settings.flip_horizontal is "alternate".
    The fields named in `masks` hold class numbers. They only move, and a constant fill gives them `ignored_value`.
    A field called `boxes` is no image, and follows the others.
    """
    boxes, fields = fields.get("boxes"), {name: x for name, x in fields.items() if name != "boxes"}
    # Where a point goes: x is multiplied by each step's first value and then has its second added, and so has y.
    steps: list[tuple[Any, Any, Any, Any]] = []
    # As floats, which hold any class number exactly, since a GPU leaves most int32 ops to the host.
    moving = {name: tf.cast(x, tf.float32) if name in masks else x for name, x in fields.items()}
    height, width = next(iter(fields.values())).shape[1:3]
    unblended = {*masks, *settings.nearest_fields}
    methods: dict[str, Interpolation] = {name: "nearest" if name in unblended else "bilinear" for name in fields}
    outside = {name: ignored_value if name in masks else 0 for name in fields}
    if settings.crop_area < 1:
        window = draw_window(settings, random, height, width)
        moving = {name: resized_crop(x, *window, interpolation=methods[name]) for name, x in moving.items()}
        steps.append(
            (width / window[3], -window[1] * width / window[3], height / window[2], -window[0] * height / window[2])
        )
    if settings.enlarge > 1:
        larger = round(height * settings.enlarge), round(width * settings.enlarge)
        top, left = random.integers(0, larger[0] - height), random.integers(0, larger[1] - width)
        moving = {
            n: crop(tf.image.resize(x, larger, methods[n]), top, left, (height, width)) for n, x in moving.items()
        }
        steps.append((larger[1] / width, -tf.cast(left, tf.float32), larger[0] / height, -tf.cast(top, tf.float32)))
    if amounts := _draw_colours(settings, random):  # Before any fill, which would darken the mean that contrast uses.
        moving = {name: x if name in unblended else recolour(x, **amounts) for name, x in moving.items()}
    alternates = settings.flip_horizontal == "alternate" and alternating is not None
    mirrored = (alternating if alternates else random.coins()) if settings.flip_horizontal else None
    upturned = random.coins() if settings.flip_vertical else None
    across, down = (0.0 if own is None else tf.cast(own, tf.float32) for own in (mirrored, upturned))
    steps.append((1 - 2 * across, across * width, 1 - 2 * down, down * height))
    boxes = boxes if boxes is None else functools.reduce(_stepped, steps, boxes)
    if settings.rotate_degrees:
        degrees = random.uniform(low=-settings.rotate_degrees, high=settings.rotate_degrees)
        boxes = boxes if boxes is None else _turned_boxes(boxes, degrees, height / 2, width / 2)
        moving = {
            name: turned(x, degrees, methods[name], settings.fill, outside[name], (upturned, mirrored), use_xla)
            for name, x in moving.items()
        }
    else:
        for chosen, vertical in ((mirrored, False), (upturned, True)):
            moving = {name: x if chosen is None else flip(x, chosen, vertical=vertical) for name, x in moving.items()}
    if most := settings.shift_pixels:
        down, right = random.integers(-most, most), random.integers(-most, most)
        moving = {n: shift(x, down, right, fill=settings.fill, fill_value=outside[n]) for n, x in moving.items()}
        boxes = boxes if boxes is None else _stepped(boxes, (1, right, 1, down))
    if side := settings.cutout_pixels:
        top, left = (random.integers(-(side // 2), length - 1 - side // 2) for length in (height, width))
        moving = {name: x if name in masks else cutout(x, top, left, side) for name, x in moving.items()}
    moving = {name: tf.cast(x, fields[name].dtype) if name in masks else x for name, x in moving.items()}
    return moving if boxes is None else moving | {"boxes": boxes}


def _stepped(boxes: tf.Tensor, step: tuple[Any, ...]) -> tf.Tensor:
    wider, right, taller, down = (tf.reshape(tf.cast(own, tf.float32), (-1, 1, 1)) for own in step)
    return moved_boxes(boxes, lambda x, y: (wider * x + right, taller * y + down))


def _turned_boxes(boxes: tf.Tensor, degrees: tf.Tensor, row: float, column: float) -> tf.Tensor:
    cosine, sine = (own(degrees * (math.pi / 180))[:, None, None] for own in (tf.cos, tf.sin))
    return moved_boxes(
        boxes,
        lambda x, y: (
            column + cosine * (x - column) + sine * (y - row),
            row - sine * (x - column) + cosine * (y - row),
        ),
    )


def draw_window(settings: Augment, random: Random, height: int, width: int) -> tuple[tf.Tensor, ...]:
    """The top, left, height and width of a crop. Its shape is drawn among those that fit, so none is drawn again."""
    area = random.uniform(low=settings.crop_area, high=1)
    widening = random.uniform(low=-1, high=1) * tf.minimum(math.log(settings.crop_aspect), -tf.math.log(area))
    tall, wide = height * tf.sqrt(area * tf.exp(-widening)), width * tf.sqrt(area * tf.exp(widening))
    return random.uniform() * (height - tall), random.uniform() * (width - wide), tall, wide


def _draw_colours(settings: Augment, random: Random) -> dict[str, tf.Tensor]:
    unchanged = {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0}
    return {
        name: random.uniform(low=middle - most, high=middle + most)
        for name, middle in unchanged.items()
        if (most := getattr(settings, name))
    }
