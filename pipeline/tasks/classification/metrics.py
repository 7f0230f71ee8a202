"""Measures of a classifier over a whole split. `truth` and `chosen` are booleans, [example, class]."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from pipeline.statistics import counts, intervals
from pipeline.tasks.base import Arrays, Measure

UNDECIDED = 0.5


def predicted_class(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """With one label an image: the likeliest, unless an operating point has chosen."""
    return np.asarray(outputs.get("chosen", outputs["probabilities"]).argmax(axis=1))


class OneLabel(Measure):
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes

    def keep(self, batch: Arrays) -> Arrays:
        return {"label": batch["label"], "predicted": predicted_class(batch)}

    def values(self, kept: Arrays) -> dict[str, float]:
        hits, true, chosen = counts.by_class(kept["label"], kept["predicted"], len(self._classes))
        per_class = {"balanced_accuracy": counts.ratio(hits, true), "macro_f1": f1_scores(hits, true, chosen)}
        return {name: float(counts.mean_of_defined(values)) for name, values in per_class.items()}

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        count = _effective_count(np.bincount(kept["label"]))
        return {name: intervals.of_share(value, count) for name, value in self.values(kept).items()}


class SeveralLabels(Measure):
    class_families: ClassVar = {"mean_average_precision": "average_precision"}

    def __init__(self, classes: Sequence[str]) -> None:
        self._names = [f"average_precision/{name}" for name in classes]

    def keep(self, batch: Arrays) -> Arrays:
        return {"truth": batch["labels"] > 0, "scores": batch["probabilities"], "chosen": batch["chosen"]}

    def values(self, kept: Arrays) -> dict[str, float]:
        truth, chosen = kept["truth"], kept["chosen"]
        tallies = np.stack([own.sum(axis=0) for own in (truth & chosen, truth, chosen)])
        precisions = average_precisions(truth, kept["scores"])
        return {
            "mean_average_precision": float(counts.mean_of_defined(precisions)),
            "macro_f1": float(counts.mean_of_defined(f1_scores(*tallies))),
            "micro_f1": float(f1_scores(*tallies.sum(axis=1))),
            **{name: value for name, value in zip(self._names, precisions.tolist(), strict=True) if value >= 0},
        }

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        """Each as a share of the positives that it rests on."""
        positives = kept["truth"].sum(axis=0)
        if not positives.any():
            return {}
        sizes = dict(zip(self._names, positives.tolist(), strict=True))
        overall = min(_effective_count(positives), len(kept["truth"]))
        return {name: intervals.of_share(value, sizes.get(name, overall)) for name, value in self.values(kept).items()}


def f1_scores(hits: np.ndarray, true: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return counts.ratio(2 * hits, true + chosen)


def _effective_count(sizes: np.ndarray) -> float:
    """How many examples an average over classes is worth. Rare classes bring it down."""
    present = sizes[sizes > 0]
    return float(len(present) ** 2 / (1 / present).sum())


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each class, the precision at each of its positives' scores, averaged. NaN with no positive.

    It takes all classes at once, since a bootstrap calls it hundreds of times.
    """
    order = np.argsort(-scores.T, axis=1)
    ranked, is_true = (np.take_along_axis(values.T, order, axis=1) for values in (scores, truth))
    # Equal scores are chosen together, so each place counts as the last of its equals.
    places = np.arange(len(truth))
    last = np.where(np.diff(ranked, axis=1, append=-np.inf) != 0, places, len(truth))
    last = np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
    precisions = np.take_along_axis(is_true.cumsum(axis=1), last, axis=1) / (last + 1)
    return counts.ratio((precisions * is_true).sum(axis=1), is_true.sum(axis=1))


def best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """Of one class: of the thresholds with the best F1, the nearest to a half."""
    if not truth.any():
        return UNDECIDED
    lowest_chosen, hits, chosen = cuts(truth, scores)
    f1 = f1_scores(hits, hits[-1], chosen)
    highest_left = np.append(lowest_chosen[1:], 0)
    # The middle half of each gap, so that rounding in another runtime changes no label.
    margin = (lowest_chosen - highest_left) / 4
    candidates = np.clip(UNDECIDED, highest_left + margin, lowest_chosen - margin)[f1 == f1.max()]
    return float(candidates[np.abs(candidates - UNDECIDED).argmin()])


def cuts(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, highest first, with how many positives and how many examples reach it."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order].astype(np.float64)
    last = np.flatnonzero(np.diff(ranked, append=-np.inf))
    return ranked[last], np.cumsum(truth[order])[last], last + 1
