"""How doubtful each label is, by a ridge regression from features to labels that never saw the example in question.

Leaving one example out of a ridge regression has a closed form, so each example gets its own fold for the price of one
fit. Squared error is also little moved by the wrong labels that it is trained on.
"""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
from scipy import special

from pipeline.tasks.classification.temperature import TemperatureSearch

PENALTIES = np.geomspace(1e-4, 10, 11)  # Times the features' total variance.
TUNING_EXAMPLES = 4096
NEWTON_STEPS = 25
SLOPE_PRIOR = 8.0  # Logits for the step from no label to a label, where a label has too few examples to tell.

Batch = tuple[np.ndarray, np.ndarray]  # Features [example, width], and boolean labels [example, class].


class Ridge:
    """For one label an example."""

    def __init__(self, read: Callable[[], Iterable[Batch]]) -> None:
        """`read()` gives the examples to learn from. Memory grows with the width and the classes alone."""
        counts = np.sum([truth.sum(axis=0) for _, truth in read()], axis=0)
        # Halfway to balanced classes, or a rare class would be voted down everywhere.
        self._class_weights = np.maximum(counts, 1) ** -0.5 * counts.sum() / max(np.sqrt(counts).sum(), 1)
        self._fit(read())
        features, truth = _first(read(), TUNING_EXAMPLES)
        weights = self._weights(truth)[:, None]
        errors = [(weights * (self._scores(features, truth, p) - truth) ** 2).sum() for p in self._penalties]
        self._penalty = self._penalties[np.argmin(errors)]
        scores = self._scores(features, truth, self._penalty)
        self._to_probabilities = self._calibrated(scores, truth)

    def probabilities(self, features: np.ndarray, truth: np.ndarray, *, was_fitted: bool) -> np.ndarray:
        """[example, class]. `truth` serves only to take a fitted example back out."""
        return self._to_probabilities(self._scores(features, truth if was_fitted else None, self._penalty))

    def _weights(self, truth: np.ndarray) -> np.ndarray:
        return np.asarray(truth @ self._class_weights)

    def _calibrated(self, scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        spread, search = max(float(scores.std()), 1e-9), TemperatureSearch()
        search.add(scores / spread, truth)
        return lambda own: special.softmax(own / (spread * search.best()[0]), axis=1)

    def _fit(self, batches: Iterable[Batch]) -> None:
        total, (sums, label_sums, squares, products) = 0.0, np.zeros((4, 1))
        for features, truth in batches:
            weights = self._weights(truth)
            weighted = features * weights[:, None]
            total, sums, label_sums = total + weights.sum(), sums + weighted.sum(axis=0), label_sums + weights @ truth
            squares, products = squares + weighted.T @ features, products + weighted.T @ truth
        self._total, self._mean, self._shares = total, sums / total, label_sums / total
        variances, self._directions = np.linalg.eigh(squares - np.outer(sums, self._mean))
        self._variances = np.maximum(variances, 0)
        self._products = self._directions.T @ (products - np.outer(sums, self._shares))
        self._penalties = PENALTIES * max(self._variances.sum(), 1e-12)

    def _scores(self, features: np.ndarray, truth: np.ndarray | None, penalty: float) -> np.ndarray:
        turned = (features - self._mean) @ self._directions
        shrunk = turned / (self._variances + penalty)
        scores = shrunk @ self._products + self._shares
        if truth is None:
            return np.asarray(scores)
        own_share = self._weights(truth) * ((shrunk * turned).sum(axis=1) + 1 / self._total)
        return np.asarray(truth - (truth - scores) / np.maximum(1 - own_share, 1e-9)[:, None])


class MultiLabelRidge(Ridge):
    def _weights(self, truth: np.ndarray) -> np.ndarray:
        return np.ones(len(truth))

    def _calibrated(self, scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A logistic regression for each label, since a rare label's scores stay low even where it is there."""
        prior = np.array([SLOPE_PRIOR, -SLOPE_PRIOR / 2])
        fitted, stiffness = np.zeros((truth.shape[1], 2)), 0.01

        def apply(scores: np.ndarray) -> np.ndarray:
            return np.asarray(special.expit(scores * fitted[:, 0] + fitted[:, 1]))

        inputs = np.stack([scores.T, np.ones_like(scores.T)], axis=1)  # [class, (score, 1), example]
        for _ in range(NEWTON_STEPS):
            chances = apply(scores).T[:, None]
            slope = (inputs * (chances - truth.T[:, None])).sum(axis=2) + stiffness * (fitted - prior)
            curvature = (inputs * chances * (1 - chances)) @ inputs.transpose(0, 2, 1) + stiffness * np.eye(2)
            step = np.linalg.solve(curvature, slope[..., None])[..., 0]
            fitted -= step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / 4)  # A long step can overshoot.
        return apply


def _first(batches: Iterable[Batch], count: int) -> tuple[np.ndarray, ...]:
    rows = itertools.islice((row for batch in batches for row in zip(*batch, strict=True)), count)
    return tuple(map(np.array, zip(*rows, strict=True)))
