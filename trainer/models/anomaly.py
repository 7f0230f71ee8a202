"""Anomalies, as the distance from each patch of frozen features to the nearest good one (Damm and others, 2024)."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.files import content_cache
from pipeline.statistics import intervals
from pipeline.tasks.anomaly import metrics
from pipeline.tasks.anomaly.task import FALSE_ALARM_RATE
from trainer.backbones.grid import Grid
from trainer.kernels.resizing import resized
from trainer.layers import Constants
from trainer.model import FEATURES, HELD_OUT_BY, Arrays, FrozenFeatureModel, HeldOut, Measure, Tensors, cross_fitted

SAMPLE_BYTES = 2**27  # Of the images' features that the bank is drawn from.
LEARNED_PATCHES = 64  # Of each image in a step.
STEEPNESS = 2  # The heat map is 0.12 at a typical good patch, and 0.5 at the threshold.
MARGIN = 1e-4  # Keeps the threshold clear of any one image, whatever a runtime's rounding.


class NearestPatches(FrozenFeatureModel):
    """The bank is drawn before the first step. Training only finds the heat map's floor: a good patch's distance."""

    ranking_metric, higher_is_better, feature_dtype = "auroc", True, "float16"
    operating_keys = ("false_alarm_rate",)
    output_kinds = {"heatmap": "heatmap", "is_anomaly": "flag"}

    def build(self) -> dict[str, keras.Model]:
        settings, self._size = self.settings, self.schema.shapes["mask"][:2]
        self._grid = Grid(settings.backbone, (*self._size, self.config.data.channels), is_single=True)
        self._patches, size = math.prod(self._grid.size), settings.bank_patches
        frozen = {} if self.takes_features else {"backbone": self._grid.load()}
        self._depth = self._grid.depth(*frozen.values()) if frozen else self.schema.input.shape[0] // self._patches
        self.sample_examples = SAMPLE_BYTES // (2 * self.feature_width)
        self._bank = Constants(patches=(self._depth, size), folds=(settings.folds, size), threshold=(1,))
        self._typical = self._bank.add_weight(name="typical", shape=(1,), initializer="zeros")
        return frozen | {"bank": self._bank}

    @property
    def feature_width(self) -> int:
        return int(self._patches * self._depth)

    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        grid = self._grid.features(self.networks["backbone"], pictures)
        grid *= tf.math.rsqrt(tf.reduce_sum(tf.square(grid), 3, keepdims=True) + 1e-12)
        return tf.reshape(grid, (-1, self.feature_width))

    def pooled(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.reshape(-1, self._depth).mean(axis=0, dtype=np.float64))

    def initialize(self, sample: Arrays) -> None:
        """Where there are fewer patches than the bank holds, some come twice."""
        patches = sample[FEATURES].reshape(-1, self._depth)
        rows = np.resize(np.random.RandomState(self.config.seed).permutation(len(patches)), self.settings.bank_patches)
        self._bank.set(patches=patches[rows].T, folds=sample[HELD_OUT_BY][rows // self._patches, :-1].T)

    def cold_weights(self) -> list[Any]:
        return [self._bank.patches, self._bank.folds]

    def calibrated_weights(self) -> list[Any]:
        return [self._bank.threshold]

    def losses(self, batch: Tensors) -> Tensors:
        some = self._as_patches(batch[FEATURES])[:, :: (self._patches // LEARNED_PATCHES) | 1]
        distances = self._distances(some, batch[HELD_OUT_BY])
        return {"loss": tf.reduce_mean(tf.square(distances - self._typical)) / 2}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        """From features, the heat map has a cell for each patch, which keeps evaluation small."""
        features = inputs if self.takes_features else self.frozen_features(inputs)
        outputs = self._decide(self._distances(self._as_patches(features)))
        return (
            outputs
            if self.takes_features
            else outputs | {"heatmap": resized(outputs["heatmap"], self._size, training=False)}
        )

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        excess = predictions["score"] / predictions["threshold"] - 1
        return {"margin": tf.where(batch["label"] > 0, excess, -excess)}

    def measures(self) -> list[Measure]:
        return [metrics.Images(self.schema.classes), metrics.Pixels()]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> HeldOut:
        """Each good image is set against a bank without its own fold, and so without its siblings."""
        rate, rows = self.config.operating_point.false_alarm_rate or FALSE_ALARM_RATE, []
        for batch in read_val():
            patches, marks = self._as_patches(tf.constant(batch[FEATURES])), tf.constant(batch[HELD_OUT_BY])
            distances = self._distances(patches, marks)
            found = {"distances": distances.numpy(), "score": self._score(distances).numpy()}
            rows.append(found | {name: batch[name] for name in ("label", "fold", "thing")})
        held = content_cache.join(rows)

        def choose(some: Arrays) -> None:
            good = content_cache.take(some, some["label"] == 0)
            self._bank.set(threshold=intervals.conformal_limit(good["score"], len(set(good["thing"])), rate) + MARGIN)

        def predict(some: Arrays) -> Arrays:
            return {name: own.numpy() for name, own in self._decide(tf.constant(some["distances"])).items()}

        count, needed = len(set(held["thing"][held["label"] == 0])), intervals.needed_for(rate)
        warning = (
            f"{count} independent good images are too few to promise a false alarm rate of {100 * rate:g}%, so the "
            f"threshold is an estimate. It takes {needed:,}"
        )
        return HeldOut(cross_fitted(held, choose, predict), warnings=[warning] * (count < needed))

    def _as_patches(self, features: tf.Tensor) -> tf.Tensor:
        return tf.reshape(features, (-1, self._patches, self._depth))

    def _distances(self, patches: tf.Tensor, held_out_by: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, patch]: the cosine distance to the nearest in the bank."""
        count, size = patches.shape[1], self.settings.bank_patches
        cosines = tf.reshape(patches, (-1, self._depth)) @ tf.convert_to_tensor(self._bank.patches)
        cosines = tf.reshape(cosines, (-1, count, size))
        if held_out_by is not None:
            cosines *= 1 - (held_out_by[:, :-1] @ tf.convert_to_tensor(self._bank.folds))[:, None]
        return 1 - tf.reduce_max(cosines, axis=2)

    def _score(self, distances: tf.Tensor) -> tf.Tensor:
        worst = max(1, round(self.settings.worst_share * self._patches))
        return tf.reduce_mean(tf.math.top_k(distances, worst).values, axis=1)

    def _decide(self, distances: tf.Tensor) -> Tensors:
        score, threshold = self._score(distances), tf.convert_to_tensor(self._bank.threshold)
        heat = tf.sigmoid(STEEPNESS * (distances - threshold) / tf.maximum(threshold - self._typical, threshold / 4))
        heatmap = tf.reshape(heat, (-1, *self._grid.size, 1))
        return {"score": score, "is_anomaly": score > threshold, "heatmap": heatmap, "threshold": 0 * score + threshold}
