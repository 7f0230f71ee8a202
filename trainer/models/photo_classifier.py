"""What classifiers of users' photos share: one label or several, class weights, thresholds and fair metrics."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline import tasks
from pipeline.console.command import printable
from pipeline.files import content_cache
from pipeline.formats import charts
from pipeline.tasks.classification import choices, operating_point
from pipeline.tasks.classification import metrics as classification
from trainer.model import Arrays, HeldOut, Measure, Results, Summary, Tensors, cross_fitted
from trainer.models.classifier import MAX_CHARTED_CLASSES, Classifier, show_share

SMALLEST_PROBABILITY = 1e-7
HIGHEST_CLASS_WEIGHT = 100


class _PerClass(keras.layers.Layer):
    def __init__(self, count: int) -> None:
        super().__init__(dtype="float32", name="per_class")  # TensorFlow cannot export a name that starts with "_".
        start = keras.initializers.Constant(classification.UNDECIDED)
        self.importance = self.add_weight(name="importance", shape=(count,), initializer="ones", trainable=False)
        self.thresholds = self.add_weight(name="thresholds", shape=(count,), initializer=start, trainable=False)
        self.adjustment = self.add_weight(name="leaning", shape=(1,), initializer="zeros", trainable=False)
        self.temperature = self.add_weight(name="temperature", shape=(1,), initializer="ones", trainable=False)
        self.least_confidence = self.add_weight(name="confidence", shape=(1,), initializer="zeros", trainable=False)
        self.built = True


class PhotoClassifier(Classifier):
    """A subclass writes `network`, as for Classifier."""

    tie_breaking_metric = "log_loss"
    operating_keys = ("least_recall", "least_precision")
    output_kinds = {"chosen": "labels", "unsure": "flag", "unfamiliar": "flag"}

    def build(self) -> dict[str, keras.Model]:
        if self.schema.kind != "classes":
            raise InputError(f"{self.settings.name} is a classifier, so it needs data.kind=classes.")
        self.has_several_labels = "labels" in self.schema.kinds
        self.ranking_metric = "mean_average_precision" if self.has_several_labels else "accuracy"
        self._least_recall = operating_point.by_number(self.config.operating_point, self.schema.classes)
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
        return self._decide(self._predicted_logits(inputs))

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        probabilities = predictions["probabilities"]
        if self.has_several_labels:
            of_truth = tf.where(batch["labels"] > 0, probabilities, 1 - probabilities)
            return {"log_loss": tf.reduce_mean(_cross_entropy(of_truth), axis=1)}
        of_truth = tf.reduce_sum(probabilities * self._targets(batch), axis=1)
        return {**super().metrics(batch, predictions), "log_loss": _cross_entropy(of_truth)}

    def calibrated_weights(self) -> list[Any]:
        own = self._per_class
        thresholds = [own.thresholds] if self.has_several_labels or self._least_recall else []
        return [own.adjustment, own.temperature, own.least_confidence, *thresholds]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> HeldOut | None:
        """One pass serves every choice, so a fine-tuned backbone runs only once."""
        self._set_scale(0, 1)
        rows = [
            {"truth": np.asarray(self._targets(batch)) > 0, "fold": batch["fold"], "group": batch["group"]}
            | self._held_out(batch)
            for batch in read_val()
        ]
        held = content_cache.join(rows)
        return HeldOut(cross_fitted(held, self._choose, self._predict_held), self._ungrouped(held))

    def measures(self) -> list[Measure]:
        return [
            (classification.SeveralLabels if self.has_several_labels else classification.OneLabel)(self.schema.classes)
        ]

    def summarize(self, results: Results) -> Summary:
        return self._summarize_labels(results) if self.has_several_labels else super().summarize(results)

    def _decide(self, logits: tf.Tensor) -> Tensors:
        own, thresholds = self._per_class, tf.convert_to_tensor(self._per_class.thresholds)
        logits = (logits + own.adjustment * tf.math.log(tf.convert_to_tensor(own.importance))) / own.temperature
        probabilities = tf.sigmoid(logits) if self.has_several_labels else tf.nn.softmax(logits)
        outputs, chosen = {"probabilities": probabilities}, probabilities >= thresholds
        if not self.has_several_labels:  # A class that reaches its threshold comes first, and then the likeliest.
            ranks = tf.where(chosen, 1 + probabilities / thresholds, probabilities) if self._least_recall else logits
            chosen = tf.equal(tf.argmax(ranks, 1, tf.int32)[:, None], tf.range(len(self.schema.classes)))
        if self.has_several_labels or self._least_recall:
            outputs["chosen"] = chosen
        if self.config.operating_point.least_precision:
            outputs["unsure"] = (
                tf.reduce_min(tf.where(chosen, probabilities, 1 - probabilities), 1) < own.least_confidence
            )
        return outputs

    def _held_out(self, batch: Arrays) -> Arrays:
        """What the choices are made from. `logits` are [example, head, class]."""
        task: Any = tasks.find(self.schema)
        return {"logits": task.logits(batch["probabilities"])[:, None]}

    def _mixed(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def _predict_held(self, held: Arrays) -> Arrays:
        return {name: own.numpy() for name, own in self._decide(tf.constant(self._mixed(held["logits"]))).items()}

    def _ungrouped(self, held: Arrays) -> tuple[np.ndarray, Arrays] | None:
        return None

    def _choose(self, held: Arrays) -> None:
        own, truth, some = self._per_class, held["truth"], choices.sample(held["truth"])
        logits, offsets = self._mixed(held["logits"][some]), np.log(own.importance.numpy())
        self._set_scale(*choices.best_scale(logits, truth[some], offsets, self.has_several_labels))
        if self.has_several_labels or self._least_recall:
            scores, thresholds = self._predict_held(held)["probabilities"].T, [choices.NEVER] * truth.shape[1]
            if self.has_several_labels:
                thresholds = list(map(classification.best_threshold, truth.T, scores))
            for label, recall in self._least_recall.items():
                found = choices.recall_threshold(scores[label, truth[:, label]], held["group"][truth[:, label]], recall)
                thresholds[label] = min(thresholds[label], found)
            own.thresholds.assign(np.array(thresholds, np.float32))
        if precision := self.config.operating_point.least_precision:
            outputs = self._predict_held(held)
            scores = outputs["probabilities"]
            chosen = outputs.get("chosen", scores.argmax(axis=1)[:, None] == np.arange(truth.shape[1]))
            answers = operating_point.confidence(scores, chosen), (chosen == truth).all(axis=1)
            own.least_confidence.assign(np.float32([choices.least_confidence(*answers, held["group"], precision)]))

    def _set_scale(self, adjustment: float, temperature: float) -> None:
        self._per_class.adjustment.assign(np.array([adjustment], np.float32))
        self._per_class.temperature.assign(np.array([temperature], np.float32))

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
