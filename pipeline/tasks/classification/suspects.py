"""The probability that a label is wrong, from predictions that never saw it or its group.

A label is taken to be drawn from the model's probabilities at some temperature, and then to be swapped at some rate.
Both are unknown, and are averaged over. So a model that is often wrong accuses little, however sure it sounds.
"""

import numpy as np
from scipy import special

TEMPERATURES, RATES = np.geomspace(0.15, 6, 17), np.geomspace(0.002, 0.4, 15)
# The priors. Without them, a weak model would pass for a perfect one with many wrong labels.
RATE_SCALE, LOG_TEMPERATURE_SPREAD = 0.025, 0.3
MOST_FITTED = 20_000
# To be listed, and to be listed among the most doubtful tenth. A look costs seconds, and a wrong label more.
LEAST_SCORE, LEAST_SCORE_AT_THE_TOP = 0.15, 0.05


def by_group(logits: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Examples of one group and one label are one case. Each case's mean logits and truth, and each example's case."""
    labels = np.unique(np.packbits(truth, axis=1), axis=0, return_inverse=True)[1].ravel()
    _, firsts, cases = np.unique(groups * len(truth) + labels, return_index=True, return_inverse=True)
    sums = np.stack([np.bincount(cases, column) for column in logits.T], axis=1)
    return sums / np.bincount(cases)[:, None], truth[firsts], cases


def least_listed(scores: np.ndarray) -> float:
    """A weak model is sure of nothing, but what it doubts most is still worth a look."""
    return float(np.clip(np.quantile(scores, 0.9), LEAST_SCORE_AT_THE_TOP, LEAST_SCORE))


def chance_wrong(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Both are [case, class], and a case has one class."""

    def likelihoods(rows: slice, temperature: float) -> tuple[np.ndarray, np.ndarray]:
        """[rate, case]: of the label and its being wrong, and of the label."""
        own = special.softmax(logits[rows] / temperature, axis=1)[truth[rows]]
        wrong = RATES[:, None] * (1 - own) / (truth.shape[1] - 1)
        return wrong, wrong + (1 - RATES[:, None]) * own

    some = slice(None, None, len(truth) // MOST_FITTED + 1)
    evidence = [np.log(likelihoods(some, temperature)[1]).sum(axis=1) for temperature in TEMPERATURES]
    prior = np.log(RATES) - RATES / RATE_SCALE - (np.log(TEMPERATURES)[:, None] / LOG_TEMPERATURE_SPREAD) ** 2 / 2
    posterior = special.softmax(evidence + prior)
    likely = ((own, weights) for own, weights in zip(TEMPERATURES, posterior, strict=True) if weights.sum() > 1e-4)
    return np.sum([weights @ np.divide(*likelihoods(slice(None), own)) for own, weights in likely], axis=0)
