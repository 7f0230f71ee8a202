"""From a backbone's coarse features to boxes, in two stages.

The first scores each class at each half patch, and says how far the box's edges are from there. The second looks at
the features and the pixels under a proposed box, moves its edges, and scores it again.
"""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.kernels.resizing import resized
from trainer.models.grid_head import Flips, GridHead, last_layer, units

REGION_SIDE, REGION_REACH = 12, 1.4  # The samples along a proposal's side, and how many such sides they span.
MOST_MOVE = 0.4  # Of an edge in the second stage, as a share of the box's side.
FIRST_LOGIT, SECOND_LOGIT = -4, -2  # Before training.
USUAL_DISTANCE = 3  # From a point to an edge, in half patches.


class Proposals(NamedTuple):
    logits: tf.Tensor  # [batch, rows, columns, class]
    boxes: tf.Tensor  # [batch, rows, columns, 4]
    points: np.ndarray  # [rows, columns, 2]: the x and y of each.
    maps: list[tuple[tf.Tensor, tuple[float, float]]]  # For the second stage, each with its strides down and across.


class BoxHead(GridHead):
    last_layers = ("first", "second")

    def __init__(self, depth: int, channels: int, class_count: int, width: int, dropout: float) -> None:
        super().__init__(depth, channels, dropout)
        half, quarter, self._classes = width // 2, width // 4, class_count
        self.networks |= {
            "cells": units(depth, (width, 1, 1)),
            "near": units(width, (width, 3, 1)),
            "far": units(width, (width, 4, 2), (width, 3, 1), (width, 3, 1)),
            "mixed": units(width, (width, 3, 1)),
            "corners": units(width, (4 * half, 1, 1)),
            "edges": units(channels, (width // 8, 4, 2), (quarter, 4, 2)),
            "fine": units(half + quarter, (half, 3, 1)),
            "first": last_layer(half, class_count + 4),
            "thin": units(half, (width // 3, 1, 1)),
            "region": units(width // 3 + quarter, (half, 1, 1), (half, 4, 2)),
            "summary": units(half * (REGION_SIDE // 2) ** 2 + width, (4 * width // 3, 1, 1)),
            "second": last_layer(4 * width // 3, class_count + 4),
        }

    def propose(self, features: tf.Tensor, pictures: tf.Tensor, *, training: bool, flips: Flips = ()) -> Proposals:
        through = functools.partial(self.through, training=training)
        cells, pictures = self.cells(features, pictures, training=training, flips=flips)
        cells += through("near", cells)
        cells += resized(through("far", cells), cells.shape[1:3], training=training)
        cells += through("mixed", cells)
        coarse, edges = tf.nn.depth_to_space(through("corners", cells), 2), through("edges", pictures)
        fine = through("fine", coarse, resized(edges, coarse.shape[1:3], training=training))

        logits, distances = tf.split(through("first", fine), [self._classes, 4], axis=3)
        down, across = (pictures.shape[axis] / fine.shape[axis] for axis in (1, 2))
        places = np.stack(np.meshgrid(np.arange(fine.shape[2]), np.arange(fine.shape[1])), axis=2)
        points = ((places + 0.5) * (across, down)).astype(np.float32)
        reach = tf.exp(tf.clip_by_value(distances, -4, 4)) * (
            USUAL_DISTANCE * np.float32([-across, -down, across, down])
        )
        maps = [(through("thin", fine), (down, across)), (edges, (4.0, 4.0)), (cells, (2 * down, 2 * across))]
        return Proposals(logits + FIRST_LOGIT, np.tile(points, 2) + reach, points, maps)

    def refine(self, found: Proposals, boxes: tf.Tensor, *, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """From [batch, box, 4] to their logits and their better corners."""
        through, count = functools.partial(self.through, training=training), boxes.shape[1]
        *fine, coarse = found.maps
        region = through("region", *(sampled(*own, boxes, REGION_SIDE, REGION_REACH) for own in fine))
        parts = (
            tf.reshape(own, (-1, count, 1, own.shape[1:].num_elements()))
            for own in (region, sampled(*coarse, boxes, 1, 0.5))
        )
        logits, moves = tf.split(through("second", through("summary", *parts))[:, :, 0], [self._classes, 4], axis=2)
        return logits + SECOND_LOGIT, boxes + MOST_MOVE * tf.tanh(moves / 2) * sides(boxes)


def sides(boxes: tf.Tensor) -> tf.Tensor:
    """Width, height, width and height."""
    return tf.concat([boxes[..., 2:] - boxes[..., :2]] * 2, axis=-1)


def sampled(maps: tf.Tensor, strides: tuple[float, float], boxes: tf.Tensor, side: int, reach: float) -> tf.Tensor:
    """[batch x box, side, side, channel]: RoIAlign as two products, which any device and format has."""
    (_, rows, columns, depth), count = maps.shape, boxes.shape[1]

    def mixing(low: tf.Tensor, high: tf.Tensor, length: int, stride: float) -> tf.Tensor:
        step = (high - low)[..., None] * (reach / side / stride)
        centres = (low + high)[..., None] / (2 * stride) + step * (np.arange(side, dtype=np.float32) - (side - 1) / 2)
        width = tf.maximum(step, 1)[..., None]  # Wider where the samples are far apart, against aliasing.
        gaps = tf.abs(centres[..., None] - (np.arange(length, dtype=np.float32) + 0.5))
        return tf.cast(tf.nn.relu(1 - gaps / width) / width, maps.dtype)

    left, top, right, bottom = tf.unstack(boxes, axis=2)
    down, across = mixing(top, bottom, rows, strides[0]), mixing(left, right, columns, strides[1])
    strips = tf.reshape(down, (-1, count * side, rows)) @ tf.reshape(maps, (-1, rows, columns * depth))
    strips = tf.reshape(
        tf.transpose(tf.reshape(strips, (-1, side, columns, depth)), (0, 2, 1, 3)), (-1, columns, side * depth)
    )
    return tf.reshape(tf.reshape(across, (-1, side, columns)) @ strips, (-1, side, side, depth))
