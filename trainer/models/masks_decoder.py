"""From a backbone's coarse features to a score for each class at each pixel.

The features say what is there, and a thin branch from the pixels says just where its edges are.
"""

import functools

import tensorflow as tf

from trainer.kernels.resizing import resized
from trainer.models.grid_head import GridHead, last_layer, units


class Decoder(GridHead):
    last_layers = ("head",)

    def __init__(self, depth: int, channels: int, class_count: int, width: int, dropout: float) -> None:
        super().__init__(depth, channels, dropout)
        thin = width // 2
        self.networks |= {
            "cells": units(depth, (4 * width, 1, 1)),
            "neighbours": units(4 * width, (4 * width, 3, 1)),
            "corners": units(4 * width, (8 * width, 1, 1)),
            "context": units(2 * width, (width, 3, 1)),
            "half_pixels": units(channels, (thin, 4, 2)),
            "quarter_pixels": units(thin, (width, 4, 2)),
            "quarter": units(2 * width, (width, 3, 1), (width, 3, 1)),
            "half": units(width + thin, (thin, 3, 1)),
            "head": last_layer(width + thin, 4 * class_count),
        }

    def scores(self, features: tf.Tensor, pictures: tf.Tensor, *, training: bool) -> tf.Tensor:
        through = functools.partial(self.through, training=training)
        cells, pictures = self.cells(features, pictures, training=training)
        cells += through("neighbours", cells)
        # A cell's features also tell where in it a thing lies, so each of its four corners gets its own.
        context = through("context", tf.nn.depth_to_space(through("corners", cells), 2))

        half = through("half_pixels", pictures)
        quarter = through("quarter_pixels", half)
        quarter = through("quarter", resized(context, quarter.shape[1:3], training=training), quarter)
        enlarged = resized(quarter, half.shape[1:3], training=training)
        logits = tf.nn.depth_to_space(through("head", enlarged, through("half", enlarged, half)), 2)
        height, width = pictures.shape[1:3]
        return logits[:, :height, :width] if height % 2 or width % 2 else logits
