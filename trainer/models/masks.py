"""A class for every pixel: a light decoder on a frozen backbone, whose features are computed once."""

import math

import keras
import numpy as np
import tensorflow as tf

from trainer import randomness
from trainer.backbones.grid import Grid
from trainer.model import FEATURES, Arrays, FrozenFeatureModel, Tensors, Update
from trainer.models.masks_decoder import Decoder
from trainer.models.segmenter import Segmenter

LEAST_WINDOW_CELLS = 8


class Masks(Segmenter, FrozenFeatureModel):
    """A row of its features holds the backbone's grid and then the image, since the decoder reads both."""

    feature_dtype = "float16"  # It halves what is stored and read.

    def build(self) -> dict[str, keras.Model]:
        settings = self.settings
        self.class_balance, self.overlap_weight = settings.class_balance, settings.overlap_weight
        self._image_shape = (*self.schema.shapes["mask"][:2], self.config.data.channels)
        self._grid, pixels = Grid(settings.backbone, self._image_shape), math.prod(self._image_shape)
        if self.takes_features:
            frozen, depth = {}, (self.schema.shapes[FEATURES][0] - pixels) // math.prod(self._grid.size)
        else:
            frozen = {"backbone": self._grid.load()}
            depth = self._grid.depth(frozen["backbone"])
        self._grid_shape = (*self._grid.size, depth)
        channels, classes = self._image_shape[2], len(self.schema.classes)
        self._decoder = Decoder(depth, channels, classes, settings.width, settings.dropout)
        return frozen | self._decoder.networks

    @property
    def feature_width(self) -> int:
        return math.prod(self._grid_shape) + math.prod(self._image_shape)

    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        parts = self._grid.features(self.networks["backbone"], pictures), pictures
        return tf.concat([tf.reshape(part, (-1, math.prod(part.shape[1:]))) for part in parts], axis=1)

    def pooled(self, features: np.ndarray) -> np.ndarray:
        cells = features[: math.prod(self._grid_shape)].reshape(-1, self._grid_shape[-1])
        return np.asarray(cells.mean(axis=0, dtype=np.float64))

    def initialize(self, sample: Arrays) -> None:
        self._decoder.initialize(*(part.numpy() for part in self._parts(tf.constant(sample[FEATURES]))))

    def updates(self) -> list[Update]:
        return self._decoder.updates()

    def scores(self, inputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        return self._decoder.scores(*self._parts(inputs), training=training)

    def losses(self, batch: Tensors) -> Tensors:
        """On a window of each example, so that the same work sees more examples and takes more steps."""
        (features, pictures), mask = self._parts(batch[FEATURES]), tf.cast(batch["mask"], tf.float32)
        for axis in (1, 2):
            cells, pixels = _draw_window(features.shape[axis], pictures.shape[axis], self.settings.window)
            features = tf.gather(features, cells, axis=axis, batch_dims=1)
            pictures, mask = (tf.gather(part, pixels, axis=axis, batch_dims=1) for part in (pictures, mask))
        return self.pixel_losses(self._decoder.scores(features, pictures, training=True), mask)

    def pictures(self, batch: Arrays) -> np.ndarray:
        if not self.takes_features:
            return super().pictures(batch)
        return batch[FEATURES][:, math.prod(self._grid_shape) :].reshape(-1, *self._image_shape)

    def _parts(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The grid of features, and the images."""
        if not self.takes_features:
            return self._grid.features(self.networks["backbone"], inputs), inputs
        features, pictures = tf.split(inputs, [math.prod(self._grid_shape), math.prod(self._image_shape)], axis=1)
        return tf.reshape(features, (-1, *self._grid_shape)), tf.reshape(pictures, (-1, *self._image_shape))


def _draw_window(cells: int, pixels: int, share: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Along one axis, for each example: a run of whole cells, and the pixels under them."""
    kept_cells = min(cells, max(LEAST_WINDOW_CELLS, round(share * cells)))
    # The decoder halves the pixels twice.
    kept_pixels = pixels if kept_cells == cells else min(pixels, 4 * round(pixels * kept_cells / cells / 4))
    # A window that would hang over an edge is pushed back in, or the image's borders would hardly be seen.
    overhang = kept_cells // 2
    first = tf.floor(randomness.current().uniform((1,), -overhang, cells - kept_cells + 1 + overhang))
    first = tf.clip_by_value(first, 0, cells - kept_cells)
    first_pixel = tf.minimum(tf.round(first * (pixels / cells)), pixels - kept_pixels)
    return tf.cast(first, tf.int64) + np.arange(kept_cells), tf.cast(first_pixel, tf.int64) + np.arange(kept_pixels)
