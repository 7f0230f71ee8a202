"""What models of masks share. A subclass only builds networks, and scores each class at each pixel."""

import abc

import numpy as np
import tensorflow as tf

from configs.schema import Config
from pipeline.artifacts.exports import PROBABILITIES
from pipeline.formats import images, overlays, sheets
from pipeline.schema import Schema
from pipeline.tasks.segmentation.metrics import IoU
from trainer.model import Arrays, Measure, Model, Results, Signature, Summary, Tensors

PREDICTED = "output"
SHOWN_EXAMPLES = 4
RARE_SHARE = 0.002  # Classes with less of a batch's pixels than this weigh about alike.


class Segmenter(Model):
    ranking_metric = "miou"
    higher_is_better = True
    output_kinds = {PREDICTED: "mask", PROBABILITIES: "numbers"}
    class_balance, overlap_weight = 0.25, 1.0

    def __init__(self, config: Config, schema: Schema) -> None:
        if len(schema.classes) == 2 and self.ranking_metric == "miou":  # Half of that would be the background's.
            self.ranking_metric = "foreground_iou"
        super().__init__(config, schema)

    @abc.abstractmethod
    def scores(self, inputs: tf.Tensor, *, training: bool) -> tf.Tensor:
        """Float32 logits [batch, height, width, class], at the model's size. The export resizes these, not classes."""

    def losses(self, batch: Tensors) -> Tensors:
        return self.pixel_losses(self.scores(batch[self.schema.input_field], training=True), batch["mask"])

    def pixel_losses(self, logits: tf.Tensor, mask: tf.Tensor) -> Tensors:
        """Cross-entropy that leans to the batch's rare classes, and a soft IoU of the classes that it holds."""
        count = len(self.schema.classes)
        # As [class, pixel], since a CPU is slow to sum over a short last axis. An ignored pixel's column is zero.
        logits = tf.transpose(tf.reshape(logits, (-1, count)))
        numbers = tf.reshape(tf.cast(mask, tf.float32), (1, -1))
        truth = tf.cast(tf.equal(numbers, np.arange(count, dtype=np.float32)[:, None]), tf.float32)
        logits -= tf.stop_gradient(tf.reduce_max(logits, axis=0, keepdims=True))
        powers = tf.exp(logits)
        total, own = (tf.reduce_sum(values, axis=0, keepdims=True) for values in (powers, truth * logits))
        is_counted, true = tf.cast(numbers < count, tf.float32), tf.reduce_sum(truth, axis=1)
        # Sums by class are products with a value for each pixel, which spares a third of the passes over all logits.
        by_pixel = tf.concat([tf.math.log(total) - own, tf.exp(own) / total], axis=0)
        cross_entropies, right = tf.unstack(tf.matmul(by_pixel, truth, transpose_b=True))
        claimed = tf.matmul(is_counted / total, powers, transpose_b=True)[0]

        weights = (true / tf.maximum(tf.reduce_sum(true), 1) + RARE_SHARE) ** -self.class_balance
        cross_entropy = tf.reduce_sum(weights * cross_entropies) / tf.maximum(tf.reduce_sum(weights * true), 1e-6)

        is_present = tf.minimum(true, 1)
        ious = right / tf.maximum(true + claimed - right, 1)
        missed = tf.reduce_sum(is_present - ious) / tf.maximum(tf.reduce_sum(is_present), 1)
        return {"loss": cross_entropy + self.overlap_weight * missed, "cross_entropy": cross_entropy, "overlap": missed}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        return {PREDICTED: tf.argmax(self.scores(inputs, training=False), 3, tf.int32)[..., None]}

    def soft_predict(self, inputs: tf.Tensor) -> Tensors:
        return {PREDICTED: self.scores(inputs, training=False)}

    def signatures(self) -> dict[str, Signature]:
        """They have a signature of their own, since they are too many to send with every answer."""

        def probabilities(image: tf.Tensor) -> Tensors:
            return {PROBABILITIES: tf.nn.softmax(self.scores(image, training=False))}

        return {PROBABILITIES: Signature(probabilities, {"image": self.schema.input.shape})}

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        """Only a count, to which ignored pixels add nothing. The other metrics are no means over examples."""
        is_wrong = (batch["mask"] < len(self.schema.classes)) & tf.not_equal(batch["mask"], predictions[PREDICTED])
        return {"wrong_pixels": tf.reduce_sum(tf.cast(is_wrong, tf.float32), axis=(1, 2, 3))}

    def pictures(self, batch: Arrays) -> np.ndarray:
        """Those that a batch's masks belong to."""
        return batch[self.schema.input_field]

    def measures(self) -> list[Measure]:
        return [IoU(self.schema.classes)]

    def summarize(self, results: Results) -> Summary:
        """Draws a few examples from all over the split."""
        colours, stride = self.schema.colours, -(-results.examples // SHOWN_EXAMPLES)
        rows, shown_masks, seen = [], [], 0
        for batch in results.batches:
            for row in range(-seen % stride, len(batch["mask"]), stride):
                picture, both = self.pictures(batch)[row], [batch[PREDICTED][row], batch["mask"][row]]
                rows.append([picture, *(overlays.overlay(picture, mask, colours) for mask in both)])
                rows[-1].append(overlays.errors(picture, *both))
                shown_masks += both
            seen += len(batch["mask"])
        sheet = sheets.draw_sheet(
            rows, title=results.title, captions=[["input", "prediction", "truth", "wrong pixels"]] * len(rows)
        )
        entries = overlays.legend(np.concatenate(shown_masks), self.schema.classes, colours)
        pixels = overlays.with_legend(images.decode(sheet), entries)
        return Summary(pictures={"overlays": images.encode(pixels, "sheet.png")})
