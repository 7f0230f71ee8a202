"""Suggestions from frozen features, by ridge regression, which is refitted within a second after each correction."""

from typing import NamedTuple

import numpy as np
from scipy import special

RANK, SAMPLE = 256, 2048
PENALTY = 0.5
INTERCEPT = 0.1  # It is small, since the first few labels say little of how common each class is.
FOLDS = 10
SCALES = np.geomspace(3, 30, 9)  # From ridge scores to logits.
WRONG_SHARE = 0.03  # The prior, that a label is wrong.
PLANNED, CANDIDATES, KERNEL_WIDTH = 16, 1500, 0.5
NEIGHBOURS, FAMILIAR_SHARE = 3, 0.99


class Fit(NamedTuple):
    probabilities: np.ndarray  # [image, class]. No image's own label, or its group's, has had a say.
    weights: np.ndarray  # [feature, class]


class Suggester:
    def __init__(self, features: np.ndarray, groups: np.ndarray, is_trained: np.ndarray) -> None:
        """A row of zeros is an image whose features are not there yet. A group is numbered by one of its rows."""
        self.is_ready, self._groups = np.asarray(features.any(axis=1)), groups
        sample = features[_some(np.flatnonzero(self.is_ready), SAMPLE)].astype(np.float32)
        mean = sample.mean(axis=0)
        self._projection = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, -RANK:]
        vectors = (features @ self._projection - mean @ self._projection) * self.is_ready[:, None]
        self.vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
        self.strangeness = self._strangeness(is_trained)

    def fit(self, truth: np.ndarray, is_taught: np.ndarray, is_multi_label: bool) -> Fit | None:
        """`truth` is [image, class]. None until the labels tell something apart."""
        rows = np.flatnonzero(is_taught & self.is_ready)
        if not (truth[rows].any(axis=0) & ~truth[rows].all(axis=0)).any():
            return None
        inputs = np.pad(self.vectors, ((0, 0), (0, 1)), constant_values=INTERCEPT)
        folds = np.unique(self._groups[rows], return_inverse=True)[1] % FOLDS
        parts = [rows[folds == fold] for fold in np.unique(folds)]
        sums = [(inputs[own].T @ inputs[own], inputs[own].T @ truth[own]) for own in parts]
        gram, moments = (np.sum(own, axis=0) for own in zip(*sums, strict=True))
        gram += PENALTY * np.eye(len(gram), dtype=np.float32)
        weights = np.linalg.solve(gram, moments)
        scores = inputs @ weights
        for own, (own_gram, own_moments) in zip(parts, sums, strict=True):
            scores[own] = inputs[own] @ np.linalg.solve(gram - own_gram, moments - own_moments)

        def probabilities(some: np.ndarray, scale: float) -> np.ndarray:
            return np.asarray(
                special.expit(scale * (some - 0.5)) if is_multi_label else special.softmax(scale * some, 1)
            )

        tried = _some(rows, SAMPLE // 2)
        # By the Brier score, which a few wrong labels hardly move.
        scale = min(SCALES.tolist(), key=lambda own: np.square(probabilities(scores[tried], own) - truth[tried]).sum())
        return Fit(probabilities(scores, scale), self._projection @ weights[:-1])

    def most_useful(self, rows: np.ndarray, labelled: np.ndarray, doubts: np.ndarray) -> np.ndarray:
        """`rows`, in the order to label them: each of the first stands for many doubtful images that no label covers.

        It is uncertainty herding (Bae and others, 2024). With no labels, it picks varied and typical images.
        """
        rows = rows[np.lexsort((rows * 0.618034 % 1, -doubts[rows], ~self.is_ready[rows]))]
        pool = rows[: min(CANDIDATES, self.is_ready[rows].sum())]
        known = np.concatenate([pool, _some(labelled[self.is_ready[labelled]], SAMPLE)])
        likeness = np.exp((self.vectors[pool] @ self.vectors[known].T - 1) / np.float32(KERNEL_WIDTH))
        likeness, covered = likeness[:, : len(pool)], likeness[:, len(pool) :].max(axis=1, initial=0)
        chosen: list[int] = []
        for _ in range(min(PLANNED, len(pool))):
            gains = np.maximum(likeness - covered, 0) @ np.sqrt(doubts[pool], dtype=np.float32)
            gains[chosen] = -1
            chosen.append(int(gains.argmax()))
            covered = np.maximum(covered, likeness[chosen[-1]])
        return np.concatenate([pool[chosen], np.delete(rows, chosen)])

    def neighbours(self, row: int, count: int) -> list[int]:
        likeness = np.where(self.is_ready & self.is_ready[row], self.vectors @ self.vectors[row], -2)
        likeness[row] = -2
        return [other for other in np.argsort(-likeness)[:count].tolist() if likeness[other] > -2]

    def _strangeness(self, is_trained: np.ndarray) -> np.ndarray:
        """Each image's distance from training images of other groups. Above 1 it is beyond 99% of their own."""
        bank = _some(np.flatnonzero(is_trained & self.is_ready), SAMPLE)
        if len(bank) <= NEIGHBOURS:
            return np.zeros(len(is_trained))
        distances = []
        for rows in np.array_split(np.arange(len(is_trained)), len(is_trained) // SAMPLE + 1):
            likeness = (self.vectors[rows] @ self.vectors[bank].T) * (self._groups[rows, None] != self._groups[bank])
            distances.append(1 - np.partition(likeness, -NEIGHBOURS)[:, -NEIGHBOURS:].mean(axis=1))
        found = np.concatenate(distances) * self.is_ready
        return np.asarray(found / (np.quantile(found[bank], FAMILIAR_SHARE) + 1e-6))


def doubts(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """From 0 to 1: how close each decision is."""
    if is_multi_label:
        return np.asarray(1 - np.abs(2 * probabilities - 1).min(axis=1))
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return np.asarray(1 - (first - second))


def chance_wrong(probabilities: np.ndarray, truth: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """By Bayes' rule, if a wrong label is any other one."""
    own = np.where(truth, probabilities, 1 - probabilities).min(1) if is_multi_label else (truth * probabilities).sum(1)
    wrong = WRONG_SHARE * (1 - own) / (1 if is_multi_label else truth.shape[1] - 1)
    return np.asarray(wrong / (wrong + (1 - WRONG_SHARE) * own))


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: len(rows) // most + 1]
