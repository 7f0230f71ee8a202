"""A model's score on only some classes. It follows from the kind of truth, so it serves a user's own model too."""

import numpy as np

from trainer.metrics import classification
from trainer.metrics.differences import Series


class SharedClasses:
    """Takes a split's truths and one model's answers, a batch at a time."""

    def __init__(self, kind: str, shared: np.ndarray) -> None:
        """`kind` is label, labels or mask, and `shared` the classes' numbers."""
        self._kind, self._shared = kind, shared
        self._batches: list[tuple[np.ndarray, ...]] = []

    def add(self, truth: np.ndarray, answer: np.ndarray) -> None:
        """The answer is class numbers for a mask, and otherwise probabilities."""
        shared = self._shared
        if self._kind == "label":
            among = shared[answer[:, shared].argmax(axis=1)]
            self._batches.append((np.isin(truth, shared), among == truth, answer.argmax(axis=1) == truth))
        elif self._kind == "labels":
            self._batches.append((np.ones(len(truth), bool), truth[:, shared] > 0, answer[:, shared]))
        else:
            hits, unions = map(np.array, zip(*map(self._overlaps, truth, answer), strict=True))
            self._batches.append((unions.any(axis=1), hits, unions))

    def rows(self) -> np.ndarray:
        """The examples that say something of these classes."""
        return np.flatnonzero(np.concatenate([batch[0] for batch in self._batches]))

    def series(self) -> tuple[str, Series]:
        """With its metric's name. One label is chosen among these classes alone, so that both models face one task."""
        _, first, second = map(np.concatenate, zip(*self._batches, strict=True))
        if self._kind == "label":
            return "accuracy", Series.mean_of(first)
        name, of = ("miou", _mean_overlap) if self._kind == "mask" else ("mean_average_precision", _mean_precision)
        return name, Series(lambda rows: of(first[rows], second[rows]), width=2 * len(self._shared))

    def as_answered(self) -> Series | None:
        """For one label, the accuracy when every class that the model knows may be its answer."""
        return Series.mean_of(np.concatenate([batch[2] for batch in self._batches])) if self._kind == "label" else None

    def _overlaps(self, truth: np.ndarray, answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_counted = np.isin(truth, self._shared)
        truth, answer = truth[is_counted], answer[is_counted]
        counts = classification.class_counts(truth, answer, self._shared.max() + 1)
        hits, true, predicted = (own[self._shared] for own in counts)
        return hits, true + predicted - hits


def _mean_overlap(hits: np.ndarray, unions: np.ndarray) -> float:
    hits, unions = hits.sum(axis=0), unions.sum(axis=0)
    return float(np.mean(hits[unions > 0] / unions[unions > 0])) if unions.any() else np.nan


def _mean_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    return float(np.nanmean(classification.average_precisions(truth, scores))) if truth.any() else np.nan
