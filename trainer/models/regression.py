"""Ridge regression on a frozen backbone's features, with conformal intervals."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.console.command import printable
from pipeline.files import content_cache
from pipeline.formats import charts
from pipeline.statistics import intervals
from pipeline.tasks.regression.task import MISSED_SHARE, OUTPUTS, Errors, spread
from trainer.layers import Constants
from trainer.model import Arrays, HeldOut, Measure, Results, Summary, Tensors, cross_fitted
from trainer.models.linear_probe import LinearProbe

HUBER = 2.0  # In standard deviations. A larger error pulls no harder, so that a mistyped label does little harm.
FAR = 1e37
LEAST_WIDTH = 0.5  # Of the mean one.
MOST_CHARTS, MOST_DOTS = 4, 2000


class Ridge(LinearProbe):
    """The heads predict standardized targets."""

    ranking_metric, averages_views = "mae", True
    output_kinds = {"value": "value", "low": "value", "high": "value", "unfamiliar": "flag"}

    def build(self) -> dict[str, keras.Model]:
        count = len(self.schema.targets)
        # `widths` are half an interval: a constant, its growth with the prediction, and the least that it may be.
        self._scale = Constants(centre=(count,), spread=(count,), widths=(3, count), bounds=(2, count))
        return {**self._networks(), "scale": self._scale}

    def initialize(self, sample: Arrays) -> None:
        super().initialize(sample)
        truth = sample["value"]
        self._scale.set(centre=np.median(truth, axis=0), spread=spread(truth))
        self._scale.set(bounds=np.transpose(list(map(_bounds, truth.T))))

    def cold_weights(self) -> list[Any]:
        return [*super().cold_weights(), *self._scale.weights]

    def calibrated_weights(self) -> list[Any]:
        return [*super().calibrated_weights(), self._scale.widths]

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        truth = batch["value"]
        value, low, high = (tf.reshape(predictions[name], (-1, truth.shape[1])) for name in OUTPUTS)
        is_covered = tf.cast((low <= truth) & (truth <= high), tf.float32)
        each = {"mae": tf.abs(value - truth), "coverage": is_covered, "interval_width": high - low}
        return {name: tf.reduce_mean(own, axis=1) for name, own in each.items()}

    def measures(self) -> list[Measure]:
        return [Errors(self.schema.targets)]

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> HeldOut:
        held = content_cache.join(
            [
                {"truth": b["truth/value"], "fold": b["fold"], "thing": b["thing"]} | self._held_out(b)
                for b in read_val()
            ]
        )
        count, needed = len(np.unique(held["thing"])), intervals.needed_for(MISSED_SHARE)
        warning = f"{count} independent images are too few to promise a 90% interval: it takes {needed}"
        predictions = cross_fitted(held, self._choose, self._predict_held)
        return HeldOut(predictions, self._ungrouped(held), [warning] * (count < needed))

    def summarize(self, results: Results) -> Summary:
        stride, targets = results.examples // MOST_DOTS + 1, self.schema.targets
        rows = [[own[name] for name in ("truth/value", *OUTPUTS)] for own in results.batches]
        truth, value, low, high = (np.concatenate(own).reshape(-1, len(targets))[::stride] for own in zip(*rows))  # noqa: B905
        shown = min(len(targets), MOST_CHARTS)
        figure = charts.new_figure(results.title, 0.8 + 4.7 * shown, 5)
        for place, is_in in enumerate(((low <= truth) & (truth <= high)).T[:shown]):
            axes = figure.add_subplot(1, shown, place + 1, xlabel="ground truth", ylabel="prediction")
            axes.set_title(printable(targets[place])[:40], parse_math=False)
            for own, label in ((is_in, "in its 90% interval"), (~is_in, "outside it")):
                axes.scatter(truth[own, place], value[own, place], 14, alpha=0.5, linewidths=0, label=label)
            axes.axline((value[0, place],) * 2, slope=1, color="grey", linestyle="--", linewidth=1)
            axes.legend()
        return Summary(pictures={"predictions": charts.to_png(figure)})

    def _errors(self, truth: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """[batch, head, target]. A prediction beyond the end of a scale is right for a label at that end."""
        lowest, highest = tf.unstack(tf.convert_to_tensor(self._scale.bounds))
        errors = logits - ((truth - self._scale.centre) / self._scale.spread)[:, None]
        may_exceed, may_fall_short = (tf.cast(own, tf.float32)[:, None] for own in (truth < highest, truth > lowest))
        return tf.nn.relu(errors) * may_exceed + tf.nn.relu(-errors) * may_fall_short

    def _weighted_losses(self, batch: Tensors, logits: tf.Tensor) -> tf.Tensor:
        errors = self._errors(batch["value"], logits)
        inner = tf.minimum(errors, HUBER)
        return tf.reduce_sum(inner * (errors - inner / 2), axis=2)

    def _decide(self, logits: tf.Tensor) -> Tensors:
        own = self._scale
        constant, growth, least = tf.unstack(tf.convert_to_tensor(own.widths))
        lowest, highest = tf.unstack(tf.convert_to_tensor(own.bounds))
        reach = tf.maximum(constant + growth * logits, least)
        ends = (side * own.spread + own.centre for side in (logits, logits - reach, logits + reach))
        bounded = (tf.minimum(tf.maximum(end, lowest), highest) for end in ends)
        return {name: end if end.shape[1] > 1 else end[:, 0] for name, end in zip(OUTPUTS, bounded, strict=True)}

    def _choose(self, held: Arrays) -> None:
        truth, heads = tf.constant(held["truth"]), np.eye(held["logits"].shape[1], dtype=np.float32)

        def best(mixes: np.ndarray) -> np.ndarray:
            mixed = tf.constant(np.einsum("ehc,mh->emc", held["logits"], mixes))
            return np.asarray(mixes[self._weighted_losses({"value": truth}, mixed).numpy().sum(axis=0).argmin()])

        self._set_mix(best((heads + best(heads)) / 2), held)
        count, predicted = len(np.unique(held["thing"])), self._mixed(held["logits"])
        errors = self._errors(truth, tf.constant(predicted[:, None])).numpy()[:, 0]
        self._scale.set(widths=np.transpose([_widths(*own, count) for own in zip(predicted.T, errors.T, strict=True)]))


def _widths(predicted: np.ndarray, errors: np.ndarray, independent: int) -> np.ndarray:
    """Errors often grow with the number, as in a count. So the interval is a multiple of a line through them."""
    centred = predicted - predicted.mean()
    tame = np.minimum(errors, HUBER) + 1e-6
    growth = centred @ tame / (centred @ centred + 10)  # With few examples, or predictions all alike, it stays flat.
    line = np.array([tame.mean() - growth * predicted.mean(), growth, LEAST_WIDTH * tame.mean()])
    shares = errors / np.maximum(line[0] + growth * predicted, line[2])
    return np.asarray(line * intervals.conformal_limit(shares, independent, MISSED_SHARE))


def _bounds(truth: np.ndarray) -> tuple[float, float]:
    """The end of a scale is one that many labels reach. Otherwise labels that are all positive stay so."""
    least, (low, high) = max(3, len(truth) // 20), (truth.min(), truth.max())
    floor = low if (truth == low).sum() >= least else 0 if low >= 0 else -FAR
    return floor, high if (truth == high).sum() >= least else FAR
