"""What classifiers share. A subclass only builds a network from pixels to logits."""

import abc

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import metric_text
from pipeline.console.command import printable
from pipeline.formats import charts
from pipeline.statistics import counts, intervals
from pipeline.tasks.classification.metrics import predicted_class
from trainer import views
from trainer.model import Model, Results, Summary, Tensors

MAX_CHARTED_CLASSES = 30


def show_share(share: float, count: int) -> str:
    return metric_text.show(share, intervals.of_share(share, count))


class Classifier(Model):
    ranking_metric = "accuracy"
    higher_is_better = True
    label_smoothing = 0.0
    averages_views = True

    @abc.abstractmethod
    def network(self, image_shape: tuple[int, ...], class_count: int) -> keras.Model:
        """From pixels in 0-1 to one logit per class."""

    def build(self) -> dict[str, keras.Model]:
        if self.schema.kind != "classes":
            raise InputError(f"{self.settings.name} is a classifier, so it needs data.kind=classes.")
        if "label" not in self.schema.kinds:
            raise InputError(
                f"{self.settings.name} gives one label an image, but this data does not have exactly one. "
                "For several labels, use --config=photos."
            )
        return {"classifier": self.network(self.schema.shapes["image"], len(self.schema.classes))}

    def losses(self, batch: Tensors) -> Tensors:
        count = len(self.schema.classes)
        targets = tf.one_hot(batch["label"], count) * (1 - self.label_smoothing) + self.label_smoothing / count
        logits = self._logits(batch["image"], training=True)
        return {"loss": tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        return {"probabilities": tf.nn.softmax(self._predicted_logits(inputs))}

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        scores = tf.cast(predictions.get("chosen", predictions["probabilities"]), tf.float32)
        return {"accuracy": tf.equal(tf.argmax(scores, 1, tf.int32), batch["label"])}

    def summarize(self, results: Results) -> Summary:
        pairs = [(batch["label"], predicted_class(batch)) for batch in results.batches]
        labels, predicted = map(np.concatenate, zip(*pairs, strict=True))
        classes = self.schema.classes
        right, totals, _ = counts.by_class(labels, predicted, len(classes))
        accuracy = {name: right[label] / totals[label] for label, name in enumerate(classes) if totals[label]}
        listed = ", ".join(
            f"{printable(classes[label])} {show_share(right[label] / totals[label], totals[label])}"
            for label in np.flatnonzero(totals)[:MAX_CHARTED_CLASSES]
        )
        return Summary(
            {f"accuracy/{name}": value for name, value in accuracy.items()},
            {"confusion": self._draw_confusion(labels, predicted, totals - right, results.title)},
            [f"Accuracy per class: {listed}{', ...' if len(accuracy) > MAX_CHARTED_CLASSES else ''}"],
        )

    def _predicted_logits(self, inputs: tf.Tensor) -> tf.Tensor:
        wanted = self.config.evaluate.test_time_augmentation
        return views.averaged(lambda images: self._logits(images, training=False), inputs, wanted)

    def _logits(self, images: tf.Tensor, *, training: bool) -> tf.Tensor:
        logits = self.networks["classifier"](images, training=training)
        if tuple(logits.shape[1:]) != (len(self.schema.classes),):
            raise InputError(
                f"The network gives outputs of shape {tuple(logits.shape[1:])}, but the dataset has "
                f"{len(self.schema.classes)} classes. Size its last layer by class_count."
            )
        return tf.cast(logits, tf.float32)

    def _draw_confusion(self, labels: np.ndarray, predicted: np.ndarray, errors: np.ndarray, title: str) -> bytes:
        shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CHARTED_CLASSES])
        matrix = np.array([np.bincount(predicted[labels == label], minlength=len(errors))[shown] for label in shown])
        names = [printable(self.schema.classes[label])[:24] for label in shown]
        side = 4.5 + 0.25 * len(shown)
        figure = charts.new_figure(
            title + ("; classes with most errors" if len(shown) < len(errors) else ""), side, side
        )
        axes = figure.add_subplot(xlabel="predicted class", ylabel="true class")
        axes.imshow(matrix, cmap="Blues", vmin=0)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(matrix):
            colour = "white" if count > matrix.max() / 2 else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour, size=9 if len(shown) < 15 else 6)
        return charts.to_png(figure)
