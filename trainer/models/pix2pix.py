"""pix2pix (Isola et al., 2017): a U-Net generator, trained against a conditional discriminator."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.artifacts.exports import FULL_RESOLUTION
from pipeline.formats import sheets
from trainer.layers import Conv2D, Conv2DTranspose, Dropout, InstanceNormalization
from trainer.metrics.sliced_wasserstein import PatchDistance
from trainer.metrics.structural_similarity import structural_similarity
from trainer.model import Model, Results, Signature, Summary, Tensors, Update

DROPOUT_LAYERS = 3
SAMPLES = 8


class Pix2Pix(Model):
    ranking_metric = "swd"  # L1 rewards blur.
    output_kinds = {"output": "picture"}

    def build(self) -> dict[str, keras.Model]:
        shape = self.schema.shapes["input"]
        pair = keras.Input((*shape[:2], shape[2] + self.schema.shapes["target"][2]))
        judge = self._patch_logits if self.settings.discriminator == "patch" else self._dense_logits
        return {"generator": self._generator(), "discriminator": keras.Model(pair, judge(pair))}

    def updates(self) -> list[Update]:
        return [Update(name, f"{name}_loss", network.trainable_weights) for name, network in self.networks.items()]

    def losses(self, batch: Tensors) -> Tensors:
        # The networks, and the weight of 100, work in -1 to 1.
        inputs, targets = 2 * batch["input"] - 1, 2 * batch["target"] - 1
        outputs = self.networks["generator"](inputs, training=True)
        real = self.networks["discriminator"](tf.concat([inputs, targets], axis=3), training=True)
        fake = self.networks["discriminator"](tf.concat([inputs, outputs], axis=3), training=True)
        error = tf.reduce_mean((tf.abs if self.settings.reconstruction == "l1" else tf.square)(outputs - targets))
        # On a logit x, cross-entropy is softplus(-x) against "real" and softplus(x) against "fake".
        adversarial = tf.reduce_mean(tf.nn.softplus(-fake))
        return {
            "generator_loss": adversarial + self.settings.reconstruction_weight * error,
            "discriminator_loss": (tf.reduce_mean(tf.nn.softplus(-real)) + tf.reduce_mean(tf.nn.softplus(fake))) / 2,
            "adversarial": adversarial,
            "reconstruction": error,
        }

    def predict(self, inputs: tf.Tensor) -> Tensors:
        return {"output": (self.networks["generator"](2 * inputs - 1, training=False) + 1) / 2}

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        outputs, targets = predictions["output"], batch["target"]
        squared = tf.reduce_mean(tf.square(outputs - targets), axis=(1, 2, 3))
        return {
            "l1": tf.reduce_mean(tf.abs(outputs - targets), axis=(1, 2, 3)),
            "psnr": -10 * tf.math.log(tf.maximum(squared, 1e-10)) / np.float32(np.log(10)),
            "ssim": structural_similarity(outputs, targets),
        }

    def summarize(self, results: Results) -> Summary:
        distance = PatchDistance(results.examples)
        rows: dict[str, list[np.ndarray]] = {"input": [], "output": [], "target": []}
        for batch in results.batches:
            distance.add(batch["output"], batch["target"])
            for name, row in rows.items():
                row.extend(batch[name][: SAMPLES - len(row)])
        sheet = sheets.draw_sheet([*rows.values()], title=results.title, row_labels=["input", "prediction", "target"])
        swd = distance.result()
        interval = distance.interval(swd) if results.wants_intervals else None
        return Summary({"swd": swd}, {"samples": sheet}, intervals={"swd": interval} if interval else {})

    def signatures(self) -> dict[str, Signature]:
        return {
            FULL_RESOLUTION: Signature(
                self._at_full_resolution, {"image": (None, None, self.schema.shapes["input"][2])}
            )
        }

    def _at_full_resolution(self, image: tf.Tensor) -> Tensors:
        """Mirrors the image out to sides that the U-Net can halve all the way down, then cuts the result back."""
        multiple, padded, sides = 2**self.settings.levels, image, tf.unstack(tf.shape(image)[1:3])
        for axis, side in enumerate(sides, 1):
            places = tf.range(side + -side % multiple) % (2 * side)
            padded = tf.gather(padded, tf.minimum(places, 2 * side - 1 - places), axis=axis)
        return {"output": self.predict(padded)["output"][:, : sides[0], : sides[1]]}

    def _generator(self) -> keras.Model:
        levels = self.settings.levels
        widths = [self.settings.width * min(2**level, 8) for level in range(levels)]
        inputs = features = keras.Input((None, None, self.schema.shapes["input"][2]))
        skips = []
        for level, width in enumerate(widths):  # Each level halves the height and the width.
            # Normalising the 1x1 bottleneck would erase it.
            features = self._convolve(Conv2D, features, width, normalize=0 < level < levels - 1)
            # The decoder's ReLU makes a skip the same before and after this. Taken before, it would
            # make TensorFlow's oneDNN optimiser log an error and give up on the export.
            features = keras.layers.LeakyReLU(0.2)(features) if level < levels - 1 else features
            skips.append(features)
        for depth, level in enumerate(reversed(range(levels - 1))):
            features = self._convolve(Conv2DTranspose, keras.layers.ReLU()(features), widths[level])
            if depth < DROPOUT_LAYERS and self.settings.dropout:
                features = Dropout(self.settings.dropout)(features)
            features = keras.layers.Concatenate()([features, skips[level]])
        channels = self.schema.shapes["target"][2]
        features = self._convolve(Conv2DTranspose, keras.layers.ReLU()(features), channels, normalize=False)
        return keras.Model(inputs, keras.layers.Activation("tanh", dtype="float32")(features))

    def _patch_logits(self, features: Any) -> Any:
        """Each logit judges one 70x70 patch."""
        for level, strides in enumerate((2, 2, 2, 1)):
            width = self.settings.width * 2**level
            features = self._convolve(Conv2D, features, width, strides=strides, normalize=level > 0)
            features = keras.layers.LeakyReLU(0.2)(features)
        logits = self._convolve(Conv2D, features, 1, strides=1, normalize=False)
        return keras.layers.Activation("linear", dtype="float32")(logits)

    def _dense_logits(self, features: Any) -> Any:
        for width in (16, 32, 64):
            features = Conv2D(width, 3, strides=3, padding="same", activation="relu")(features)
        features = keras.layers.Flatten()(features)
        for width in (128, 16):
            features = Dropout(0.5)(keras.layers.Dense(width, activation="relu")(features))
        return keras.layers.Dense(1, dtype="float32")(features)

    def _convolve(self, layer: Any, features: Any, width: int, *, strides: int = 2, normalize: bool = True) -> Any:
        """4x4, padded by one pixel all round."""
        normalize = normalize and self.settings.normalize
        if strides == 1:
            features = keras.layers.ZeroPadding2D(1)(features)
        features = layer(
            width,
            4,
            strides=strides,
            padding="valid" if strides == 1 else "same",
            use_bias=not normalize,  # Normalisation would subtract it again.
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
        )(features)
        return InstanceNormalization()(features) if normalize else features
