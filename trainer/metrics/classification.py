"""Measures of a classifier over a whole split. `truth` and `chosen` are booleans, [example, class]."""

import numpy as np

UNDECIDED = 0.5


def f1_scores(hits: np.ndarray, true_counts: np.ndarray, chosen_counts: np.ndarray) -> np.ndarray:
    """NaN for a class that is neither present nor ever chosen."""
    with np.errstate(invalid="ignore"):
        return np.asarray(2 * hits / (true_counts + chosen_counts))


def class_counts(labels: np.ndarray, guesses: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """For each class, how often it was rightly chosen, was true, and was chosen. These two are class numbers."""
    return tuple(np.bincount(values, minlength=classes) for values in (labels[labels == guesses], labels, guesses))


def label_counts(truth: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
    """As `class_counts`, with several labels an example."""
    return (truth & chosen).sum(axis=0), truth.sum(axis=0), chosen.sum(axis=0)


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each class, the precision at each of its positives' scores, averaged. NaN with no positive."""
    order = np.argsort(-scores.T, axis=1)
    ranked, is_true = (np.take_along_axis(values.T, order, axis=1) for values in (scores, truth))
    # Equal scores are chosen together, so each place counts as the last of its equals.
    places = np.arange(len(truth))
    last = np.where(np.diff(ranked, axis=1, append=-np.inf) != 0, places, len(truth))
    last = np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
    precisions = np.take_along_axis(is_true.cumsum(axis=1), last, axis=1) / (last + 1)
    with np.errstate(invalid="ignore"):
        return np.asarray((precisions * is_true).sum(axis=1) / is_true.sum(axis=1))


def best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """Of one class: of the thresholds with the best F1, the nearest to a half."""
    if not truth.any():
        return UNDECIDED
    lowest_chosen, hits, chosen = _cuts(truth, scores)
    f1 = f1_scores(hits, hits[-1], chosen)
    highest_left = np.append(lowest_chosen[1:], 0)
    # The middle half of each gap, so that rounding in another runtime changes no label.
    margin = (lowest_chosen - highest_left) / 4
    candidates = np.clip(UNDECIDED, highest_left + margin, lowest_chosen - margin)[f1 == f1.max()]
    return float(candidates[np.abs(candidates - UNDECIDED).argmin()])


def _cuts(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, highest first, with how many positives and how many examples reach it."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order].astype(np.float64)
    last = np.flatnonzero(np.diff(ranked, append=-np.inf))
    return ranked[last], np.cumsum(truth[order])[last], last + 1
