"""What models of masks and of boxes share: a backbone's grid of features beside the pixels, whole or in tiles."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.formats.tiling import Tiling
from pipeline.schema import Schema
from trainer import randomness
from trainer.backbones.grid import Grid
from trainer.model import FEATURES, Arrays, FrozenFeatureModel, Model, Tensors, Update

SAMPLED_PICTURES = 4
LEAST_WINDOW_CELLS = 8
KNEE = 2  # A feature x is stored as x / (KNEE + |x|) in a byte, which spends the levels where most values lie.


class OnGrid(Model):
    """It trains its backbone too. A large image is learned from a dataset of its tiles, and predicted tile by tile."""

    head: Any  # With `networks`, `initialize` and `updates`.

    def load_grid(self) -> dict[str, keras.Model]:
        """For `build`. It also sets `depth`."""
        settings = self.settings
        backbone = self._lay_grid().load(True, settings.frozen_share, settings.train_batch_norm)
        self.depth = self.grid.depth(backbone)
        return {"backbone": backbone}

    def _lay_grid(self) -> Grid:
        self.tiling = Tiling.of(self.schema.frame, self.settings.tile_side)
        self.seen_shape = (*(self.tiling.tile if self.tiling else self.schema.frame), self.config.data.channels)
        self.grid = Grid(self.settings.backbone, self.seen_shape)
        return self.grid

    def parts(self, inputs: tf.Tensor, *, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """The grid of features, and the images."""
        return self.grid.features(self.networks["backbone"], inputs, training=training), inputs

    def training_parts(self, batch: Tensors, multiple: int = 1) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Also the rows and the columns of the image that they cover, [batch, count], if that is not all."""
        return *self.parts(batch[self.schema.input_field], training=True), []

    def pictures(self, batch: Arrays) -> np.ndarray:
        return batch[self.schema.input_field]

    def initialize(self, sample: Arrays) -> None:
        self.head.initialize(*(own.numpy() for own in self.parts(tf.constant(sample["image"][:SAMPLED_PICTURES]))))

    def updates(self) -> list[Update]:
        return [Update("backbone", "loss", self.networks["backbone"].trainable_weights), *self.head.updates()]

    def by_tile(self, function: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """[tile, batch, ...], with one tile's work in memory at a time."""
        assert self.tiling is not None

        def one(corner: tf.Tensor) -> tf.Tensor:
            tile = tf.slice(images, (0, corner[0], corner[1], 0), (-1, *self.seen_shape))
            return function(tf.ensure_shape(tile, (images.shape[0], *self.seen_shape)))

        return tf.map_fn(
            one, tf.constant(self.tiling.corners, tf.int32), parallel_iterations=1, fn_output_signature=dtype
        )


class OnFrozenGrid(OnGrid, FrozenFeatureModel):
    """A row of its features holds the grid and then the image, each value from 0 to 255."""

    def load_grid(self) -> dict[str, keras.Model]:
        grid = self._lay_grid()
        if self.takes_features:
            self.depth = (self.schema.input.shape[0] - math.prod(self.seen_shape)) // math.prod(grid.size)
            return {}
        self.feature_dtype = "uint8" if self.schema.input.dtype == "uint8" else "float16"
        self.depth = grid.depth(backbone := grid.load())
        return {"backbone": backbone}

    @property
    def feature_width(self) -> int:
        return self._grid_width + math.prod(self.seen_shape)

    @property
    def _grid_width(self) -> int:
        return int(math.prod(self.grid.size) * self.depth)

    def feature_schema(self) -> Schema:
        return dataclasses.replace(super().feature_schema(), storage=self.schema.storage)

    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        features = self.parts(pictures)[0]
        parts = 127.5 + 127.5 * features / (KNEE + tf.abs(features)), 255 * pictures
        rows = tf.concat([tf.reshape(part, (-1, math.prod(part.shape[1:]))) for part in parts], axis=1)
        return tf.round(rows) if self.feature_dtype == "uint8" else rows

    def pooled(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(_expanded(np.float32(features[: self._grid_width])).reshape(-1, self.depth).mean(axis=0))

    def parts(self, inputs: tf.Tensor, *, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.takes_features:
            return super().parts(inputs)
        features, pictures = self._stored_parts(inputs)
        return _expanded(features), pictures / 255

    def training_parts(self, batch: Tensors, multiple: int = 1) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """A window of each example, so that the same work sees more examples and takes more steps."""
        (features, pictures), places = self._stored_parts(batch[FEATURES]), []
        for axis in (1, 2):
            cells, pixels = _draw_window(features.shape[axis], pictures.shape[axis], self.settings.window, multiple)
            features = tf.gather(features, cells, axis=axis, batch_dims=1)
            pictures = tf.gather(pictures, pixels, axis=axis, batch_dims=1)
            places.append(pixels)
        return _expanded(features), pictures / 255, places

    def pictures(self, batch: Arrays) -> np.ndarray:
        if not self.takes_features:
            return super().pictures(batch)
        return np.asarray(batch[FEATURES][:, self._grid_width :].reshape(-1, *self.seen_shape) / 255)

    def initialize(self, sample: Arrays) -> None:
        self.head.initialize(*(part.numpy() for part in self.parts(tf.constant(sample[FEATURES]))))

    def updates(self) -> list[Update]:
        return list(self.head.updates())

    def _stored_parts(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features, pictures = tf.split(rows, [self._grid_width, math.prod(self.seen_shape)], axis=1)
        return tf.reshape(features, (-1, *self.grid.size, self.depth)), tf.reshape(pictures, (-1, *self.seen_shape))


def _expanded(levels: Any) -> Any:
    centred = levels - 127.5
    return centred / (127.75 / KNEE - abs(centred) * (1 / KNEE))


def _draw_window(cells: int, pixels: int, share: float, multiple: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Along one axis, for each example: a run of whole cells, and the pixels under them."""
    kept_cells = min(cells, max(LEAST_WINDOW_CELLS, round(share * cells)))
    kept_pixels = (
        pixels if kept_cells == cells else min(pixels, multiple * round(pixels * kept_cells / cells / multiple))
    )
    # A window that would hang over an edge is pushed back in, or the image's borders would hardly be seen.
    overhang = min(kept_cells, cells - kept_cells) // 2
    first = tf.floor(randomness.current().uniform((1,), -overhang, cells - kept_cells + 1 + overhang))
    first = tf.clip_by_value(first, 0, cells - kept_cells)
    first_pixel = tf.minimum(tf.round(first * (pixels / cells)), pixels - kept_pixels)
    return tf.cast(first, tf.int64) + np.arange(kept_cells), tf.cast(first_pixel, tf.int64) + np.arange(kept_pixels)
