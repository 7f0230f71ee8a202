"""Linear heads on a frozen backbone's features. Several learn side by side, and cross-validation picks."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainer import backbones, views
from trainer.model import FEATURES, HELD_OUT_BY, Arrays, FrozenFeatureModel, Tensors
from trainer.models.familiarity import Familiarity
from trainer.models.linear_heads import Heads

# Each penalty is tried on the pooled features as they are, and whitened halfway, which suits images that differ in
# small things. These are the powers of a direction's variance that it is divided by.
WHITENINGS = {"heads": (0, 0.25), "four_block_heads": (0.25,)}
FOUR_BLOCK_RANK = 256  # Directions that are kept, or two for each output. More gained nothing on EuroSAT.


class LinearProbe(FrozenFeatureModel):
    sample_examples = 2048

    def network(self, image_shape: tuple[int, ...], class_count: int) -> keras.Model:
        return backbones.load(self.settings.backbone, image_shape, four_blocks=self.settings.four_blocks)

    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        return self.networks["backbone"](pictures, training=False)

    @property
    def feature_width(self) -> int:
        return int(self._heads[-1].mean.shape[0])

    def pooled(self, features: np.ndarray) -> np.ndarray:
        return features[: self._heads[0].mean.shape[0]]

    def initialize(self, sample: Arrays) -> None:
        for heads, powers in zip(self._heads, WHITENINGS.values(), strict=False):
            heads.initialize(sample[FEATURES], powers, self.settings.penalties)
        count = self._heads[0].choice.shape[0]
        self._heads[0].choice.assign(np.eye(count, dtype=np.float32)[len(self.settings.penalties) // 2])
        if self._familiarity:
            self._familiarity.initialize(sample[FEATURES], self._folds(sample))

    def weigh_classes(self, counts: np.ndarray, examples: int) -> None:
        super().weigh_classes(counts, examples)
        for heads in self._heads:
            heads.examples.assign(np.array([examples], np.float32))

    def cold_weights(self) -> list[Any]:
        """Weights that have seen a fold's examples would flatter its score. Only the pooled heads carry over."""
        first, others = self._heads[0], filter(None, [*self._heads[1:], self._familiarity])
        copies = [first.fold_kernel, first.fold_bias] if first.has_copies else []
        return [*copies, *(weight for layer in others for weight in layer.weights)]

    def losses(self, batch: Tensors) -> Tensors:
        logits = self._all_logits(batch[FEATURES])
        _, copies, heads, outputs = logits.shape
        losses = self._weighted_losses(batch, tf.reshape(logits, (-1, copies * heads, outputs)))
        losses = tf.reshape(losses, (-1, copies, heads))
        if self.settings.folds:
            losses *= 1 - tf.pad(batch[HELD_OUT_BY], ((0, 0), (1, 0)))[:, :, None]
        penalties = tf.concat([own.penalty() for own in self._heads], 1)
        return {"loss": tf.reduce_mean(tf.reduce_mean(losses, axis=0) + penalties)}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        seen = self.config.evaluate.test_time_augmentation
        features = inputs if self.takes_features else views.averaged(self.frozen_features, inputs, seen)
        outputs = self._decide(sum(own.chosen_logits(features) for own in self._heads))
        if self._familiarity:
            outputs["unfamiliar"] = self._familiarity.is_unfamiliar(self._familiarity.distances(features))
        return outputs

    def calibrated_weights(self) -> list[Any]:
        limits = [self._familiarity.limits] if self._familiarity else []
        return [*(own.choice for own in self._heads), *limits, *super().calibrated_weights()]

    _weighted_losses: Callable[..., tf.Tensor]  # From a batch and [batch, head, output] to [batch, head].
    _decide: Callable[..., Tensors]  # From [batch, output] to the model's outputs.

    def _networks(self) -> dict[str, keras.Model]:
        settings, shape, count = self.settings, self.schema.input.shape, len(self.schema.classes or self.schema.targets)
        networks = {} if self.takes_features else {"backbone": self.network(shape, count)}
        width = shape[0] if self.takes_features else networks["backbone"].output_shape[-1]
        pooled = backbones.pooled_width(settings.backbone) if settings.four_blocks else width
        sizes = [(pooled, pooled)]
        if settings.four_blocks:
            sizes.append((width, min(max(FOUR_BLOCK_RANK, 2 * count), width // 2)))
        self._heads = [
            Heads(*size, len(powers) * len(settings.penalties), count, settings.folds and settings.folds + 1)
            for size, powers in zip(sizes, WHITENINGS.values(), strict=False)
        ]
        examples = settings.familiar_examples
        self._familiarity = Familiarity(width, pooled, examples, settings.folds) if examples else None
        networks |= dict(zip(WHITENINGS, self._heads, strict=False))
        return networks | ({"familiarity": self._familiarity} if self._familiarity else {})

    def _all_logits(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, copy, head, output]"""
        return tf.concat([own.all_logits(features) for own in self._heads], 2)

    def _folds(self, batch: Arrays) -> np.ndarray | None:
        return batch[HELD_OUT_BY][:, :-1] if self.settings.folds else None

    def _held_out(self, batch: Arrays) -> Arrays:
        features, folds = tf.constant(batch[FEATURES]), self._folds(batch)
        logits = self._all_logits(features).numpy()
        copies = np.zeros(len(logits), int) if folds is None else folds.argmax(axis=1) + folds.any(axis=1)
        held = {"logits": logits[np.arange(len(logits)), copies]}
        if folds is not None:
            held |= {"ungrouped": logits[:, -1].copy(), "is_ungrouped": batch[HELD_OUT_BY][:, -1] > 0}
        if self._familiarity:
            held["distances"] = self._familiarity.distances(features, folds).numpy()
        return held

    def _mixed(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("ehc,h->ec", logits, np.concatenate([own.choice.numpy() for own in self._heads])))

    def _predict_held(self, held: Arrays) -> Arrays:
        outputs = self._decide(tf.constant(self._mixed(held["logits"])))
        if self._familiarity:
            outputs["unfamiliar"] = self._familiarity.is_unfamiliar(tf.constant(held["distances"]))
        return {name: own.numpy() for name, own in outputs.items()}

    def _ungrouped(self, held: Arrays) -> tuple[np.ndarray, Arrays] | None:
        if not len(rows := np.flatnonzero(held.get("is_ungrouped", ()))):
            return None
        return rows, self._predict_held(
            {name: own[rows] for name, own in held.items()} | {"logits": held["ungrouped"][rows]}
        )

    def _set_mix(self, mix: np.ndarray, held: Arrays) -> None:
        for heads, own in zip(self._heads, np.split(mix, [self._heads[0].choice.shape[0]]), strict=False):
            heads.choice.assign(own)
        if self._familiarity:
            self._familiarity.choose_limits(held["distances"])
