"""What classifiers of users' photos share: one label or several, class weights, thresholds and fair metrics."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.console.command import printable
from pipeline.formats import charts
from pipeline.tasks.classification import metrics as classification
from pipeline.tasks.classification.temperature import SigmoidTemperatureSearch, TemperatureSearch
from trainer.model import Arrays, Measure, Results, Summary, Tensors
from trainer.models.classifier import MAX_CHARTED_CLASSES, Classifier, show_share

SMALLEST_PROBABILITY = 1e-7
HIGHEST_CLASS_WEIGHT = 100
# How much of the class weights is applied again to the probabilities: from all of them, to taking them back out.
ADJUSTMENTS = (1, 0.5, 0, -0.5, -1)
ACCURACY_TO_SPARE = 0.01


class _PerClass(keras.layers.Layer):
    def __init__(self, count: int) -> None:
        super().__init__(dtype="float32", name="per_class")  # TensorFlow cannot export a name that starts with "_".
        start = keras.initializers.Constant(classification.UNDECIDED)
        self.importance = self.add_weight(name="importance", shape=(count,), initializer="ones", trainable=False)
        self.thresholds = self.add_weight(name="thresholds", shape=(count,), initializer=start, trainable=False)
        self.adjustment = self.add_weight(name="leaning", shape=(1,), initializer="zeros", trainable=False)
        self.temperature = self.add_weight(name="temperature", shape=(1,), initializer="ones", trainable=False)
        self.built = True


class PhotoClassifier(Classifier):
    """A subclass writes `network`, as for Classifier."""

    tie_breaking_metric = "log_loss"
    output_kinds = {"chosen": "labels"}

    def build(self) -> dict[str, keras.Model]:
        if self.schema.kind != "classes":
            raise InputError(f"{self.settings.name} is a classifier, so it needs data.kind=classes.")
        self.has_several_labels = "labels" in self.schema.kinds
        self.ranking_metric = "mean_average_precision" if self.has_several_labels else "accuracy"
        self._per_class = _PerClass(len(self.schema.classes))
        return {**self._networks(), "per_class": self._per_class}

    def weigh_classes(self, counts: np.ndarray, examples: int) -> None:
        """Half of model.class_balance. Weights do little where classes separate, so `calibrate` adds the rest."""
        balance, counts = getattr(self.settings, "class_balance", 1) / 2, np.maximum(counts, 1)
        if self.has_several_labels:  # A label's positives, against its own negatives.
            importance = np.maximum(1, (examples - counts) / counts) ** balance
        else:  # Scaled so that an average example weighs 1.
            importance = counts**-balance * counts.sum() / (counts ** (1 - balance)).sum()
        self._per_class.importance.assign(np.minimum(importance, HIGHEST_CLASS_WEIGHT).astype(np.float32))

    def losses(self, batch: Tensors) -> Tensors:
        logits = self._logits(batch[self.schema.input_field], training=True)
        return {"loss": tf.reduce_mean(self._weighted_losses(batch, logits[:, None]))}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        offsets = self._per_class.adjustment * tf.math.log(tf.convert_to_tensor(self._per_class.importance))
        logits = (self._predicted_logits(inputs) + offsets) / self._per_class.temperature
        if not self.has_several_labels:
            return {"probabilities": tf.nn.softmax(logits)}
        probabilities = tf.sigmoid(logits)
        return {"probabilities": probabilities, "chosen": probabilities >= self._per_class.thresholds}

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        probabilities = predictions["probabilities"]
        if self.has_several_labels:
            of_truth = tf.where(batch["labels"] > 0, probabilities, 1 - probabilities)
            return {"log_loss": tf.reduce_mean(_cross_entropy(of_truth), axis=1)}
        of_truth = tf.reduce_sum(probabilities * self._targets(batch), axis=1)
        return {**super().metrics(batch, predictions), "log_loss": _cross_entropy(of_truth)}

    def calibrated_weights(self) -> list[Any]:
        per_class = self._per_class
        return [
            per_class.adjustment,
            per_class.temperature,
            *([per_class.thresholds] if self.has_several_labels else []),
        ]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> None:
        """One pass tries every logit adjustment and temperature, so a fine-tuned backbone runs only once."""
        self._set_scale(0, 1)
        offsets = np.log(self._per_class.importance.numpy())
        searches = {
            adjustment: (SigmoidTemperatureSearch if self.has_several_labels else TemperatureSearch)()
            for adjustment in ADJUSTMENTS
        }
        right, count, seen = np.zeros(len(ADJUSTMENTS)), 0, []
        for batch in read_val():
            logits, truth = self._recovered_logits(batch["probabilities"]), np.asarray(self._targets(batch)) > 0
            for place, (adjustment, search) in enumerate(searches.items()):
                search.add(logits + adjustment * offsets, truth)
                right[place] += truth[np.arange(len(truth)), (logits + adjustment * offsets).argmax(axis=1)].sum()
            count += len(truth)
            seen += [(truth, logits)] if self.has_several_labels else []
        if self.has_several_labels:  # Thresholds choose the labels, so the probabilities need only come true.
            adjustment = min(sorted(ADJUSTMENTS, key=abs), key=lambda adjustment: searches[adjustment].best()[1])
        else:  # As far towards the rare classes as costs next to no accuracy.
            adjustment = ADJUSTMENTS[np.argmax(right >= right.max() - max(1, ACCURACY_TO_SPARE * count))]
        temperature = searches[adjustment].best()[0]
        self._set_scale(adjustment, temperature)
        if self.has_several_labels:
            truth, logits = map(np.concatenate, zip(*seen, strict=True))
            scores = tf.sigmoid((logits + adjustment * offsets) / temperature).numpy()
            thresholds = list(map(classification.best_threshold, truth.T, scores.T))
            self._per_class.thresholds.assign(np.array(thresholds, np.float32))

    def measures(self) -> list[Measure]:
        return [
            (classification.SeveralLabels if self.has_several_labels else classification.OneLabel)(self.schema.classes)
        ]

    def summarize(self, results: Results) -> Summary:
        return self._summarize_labels(results) if self.has_several_labels else super().summarize(results)

    def _set_scale(self, adjustment: float, temperature: float) -> None:
        self._per_class.adjustment.assign(np.array([adjustment], np.float32))
        self._per_class.temperature.assign(np.array([temperature], np.float32))

    def _recovered_logits(self, probabilities: np.ndarray) -> np.ndarray:
        logits = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
        against = np.log(np.maximum(1 - probabilities, SMALLEST_PROBABILITY)) if self.has_several_labels else 0
        return np.asarray(logits - against)

    def _networks(self) -> dict[str, keras.Model]:
        return {"classifier": self.network(self.schema.shapes["image"], len(self.schema.classes))}

    def _targets(self, batch: Tensors) -> tf.Tensor:
        return batch["labels"] if self.has_several_labels else tf.one_hot(batch["label"], len(self.schema.classes))

    def _weighted_losses(self, batch: Tensors, logits: tf.Tensor) -> tf.Tensor:
        """From logits [batch, head, class] to [batch, head]."""
        targets = self._targets(batch)[:, None]
        wanted = targets * self._per_class.importance
        if self.has_several_labels:
            return tf.reduce_sum(wanted * tf.nn.softplus(-logits) + (1 - targets) * tf.nn.softplus(logits), axis=2)
        return -tf.reduce_sum(wanted * tf.nn.log_softmax(logits), axis=2)

    def _summarize_labels(self, results: Results) -> Summary:
        truth, scores = _label_columns(results.batches)
        precisions = classification.average_precisions(truth, scores)
        order = [label for label in np.argsort(precisions, kind="stable") if truth[:, label].any()]
        weakest = {self.schema.classes[label]: precisions[label] for label in order[:MAX_CHARTED_CLASSES]}
        positives = dict(zip(self.schema.classes, truth.sum(axis=0), strict=True))
        listed = ", ".join(f"{printable(name)} {show_share(value, positives[name])}" for name, value in weakest.items())
        picture = _draw_precisions(weakest, results.title)
        return Summary({}, {"labels": picture}, [f"Average precision, weakest first: {listed}"])


def _cross_entropy(probabilities: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(tf.maximum(probabilities, SMALLEST_PROBABILITY))


def _label_columns(batches: Iterable[Arrays]) -> tuple[np.ndarray, ...]:
    """The truth and the probabilities, each [example, class]."""
    rows = [(batch["labels"] > 0, batch["probabilities"]) for batch in batches]
    return tuple(map(np.concatenate, zip(*rows, strict=True)))


def _draw_precisions(by_class: dict[str, float], title: str) -> bytes:
    figure = charts.new_figure(title, 6.5, 1.4 + 0.28 * len(by_class))
    axes = figure.add_subplot(xlabel="average precision, weakest labels first", xlim=(0, 1))
    axes.barh(range(len(by_class)), list(by_class.values()))
    axes.set_yticks(range(len(by_class)), [printable(name)[:24] for name in by_class], parse_math=False)
    axes.invert_yaxis()
    return charts.to_png(figure)
