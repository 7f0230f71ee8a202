"""What a classifier chooses from held-out logits, [example, class]. `truth` has that shape too, and is boolean."""

import math

import numpy as np
from scipy import special

from pipeline.tasks.classification.temperature import SigmoidTemperatureSearch, TemperatureSearch

# How much of the class weights is applied again to the probabilities: from all of them, to taking them back out.
ADJUSTMENTS = (1, 0.5, 0, -0.5, -1)
ACCURACY_TO_SPARE = 0.01
ROUGH_TEMPERATURES = (0.35, 0.6, 1, 1.7, 3)
MOST_LOGITS = 100_000  # Enough to choose a few numbers by.
LEAST_EXAMPLES = 2000
NEVER = 2.0  # A threshold that no probability reaches.


def sample(truth: np.ndarray) -> slice:
    return slice(None, None, max(1, min(truth.size // MOST_LOGITS, len(truth) // LEAST_EXAMPLES)))


def best_mix(logits: np.ndarray, truth: np.ndarray, importance: np.ndarray, is_multi_label: bool) -> np.ndarray:
    """From [example, head, class], each head's share: all to the best, or half to it and half to its best partner.

    It goes by the loss, which few examples measure far better than they do accuracy.
    """

    def loss(own: np.ndarray) -> float:
        if is_multi_label:
            return float(np.where(truth, importance * np.logaddexp(0, -own), np.logaddexp(0, own)).sum())
        return float(-(truth * importance * special.log_softmax(own, axis=1)).sum())

    def best(mixes: np.ndarray) -> np.ndarray:
        return min(mixes, key=lambda mix: min(loss(mixed(logits, mix) / t) for t in ROUGH_TEMPERATURES))

    heads = np.eye(logits.shape[1], dtype=np.float32)
    return best((heads + best(heads)) / 2)


def mixed(logits: np.ndarray, mix: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ehc,h->ec", logits, mix))


def best_scale(logits: np.ndarray, truth: np.ndarray, offsets: np.ndarray, is_multi_label: bool) -> tuple[float, float]:
    """The logit adjustment, as a multiple of `offsets`, and the temperature."""

    def searched(adjustment: float) -> tuple[float, float]:
        search = (SigmoidTemperatureSearch if is_multi_label else TemperatureSearch)()
        search.add(logits + adjustment * offsets, truth)
        return search.best()

    if is_multi_label:  # Thresholds choose the labels, so the probabilities need only come true.
        adjustment = min(sorted(ADJUSTMENTS, key=abs), key=lambda adjustment: searched(adjustment)[1])
    else:  # As far towards the rare classes as costs next to no accuracy.
        rows = np.arange(len(truth))
        right = np.array([truth[rows, (logits + own * offsets).argmax(axis=1)].sum() for own in ADJUSTMENTS])
        adjustment = ADJUSTMENTS[np.argmax(right >= right.max() - max(1, ACCURACY_TO_SPARE * len(truth)))]
    return adjustment, searched(adjustment)[0]


def spare_share(rate: float, groups: int) -> float:
    """The share of held-out examples that may fail if new ones are to succeed at `rate`. It is conformal's rank."""
    return max(0, math.floor((groups + 1) * (1 - rate) + 1e-9) - 1) / groups


def recall_threshold(scores: np.ndarray, groups: np.ndarray, recall: float) -> float:
    """From the probabilities that a class's own examples got for it."""
    if not len(scores):
        return NEVER
    missed = int(spare_share(recall, len(np.unique(groups))) * len(scores) + 1e-9)
    return max(0.99 * float(np.sort(scores)[missed]), 1e-30)  # Below it, so that rounding changes no answer.


def least_confidence(confidence: np.ndarray, is_right: np.ndarray, groups: np.ndarray, precision: float) -> float:
    """The lowest at which the answers that reach it are right often enough."""
    order = np.argsort(-confidence, kind="stable")
    ranked, wrong = np.append(confidence[order].astype(np.float64), 0), np.cumsum(~is_right[order])
    seen = np.cumsum(np.isin(np.arange(len(order)), np.unique(groups[order], return_index=True)[1]))
    spare = np.array([spare_share(precision, count) for count in seen.tolist()]) * np.arange(1, len(order) + 1)
    cuts = np.flatnonzero((wrong <= spare + 1e-9) & (np.diff(ranked) < 0))
    return float(ranked[cuts[-1] : cuts[-1] + 2].mean()) if len(cuts) else NEVER
