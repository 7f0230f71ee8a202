"""Temperature scaling (Guo et al., 2017): the one number to divide logits by, so that probabilities come true."""

import numpy as np

# Each is 10% above the last. Trying them all needs one pass over a split, and none of it in memory.
TEMPERATURES = np.geomspace(1 / 20, 20, 65, dtype=np.float32)


class TemperatureSearch:
    """For a softmax."""

    def __init__(self) -> None:
        self._count = 0
        self._losses = np.zeros(len(TEMPERATURES))
        self._margins = 0.0  # What the loss would grow by, at temperature 1, if every label were wrong.

    def add(self, logits: np.ndarray, truth: np.ndarray) -> None:
        """Both are [example, class], and `truth` is boolean."""
        logits = logits - logits.max(axis=1, keepdims=True)
        own = logits[truth]
        self._losses += [(np.log(np.exp(logits / t).sum(axis=1)) - own / t).sum() for t in TEMPERATURES]
        self._count += len(own)
        self._margins += float((own - np.where(truth, logits.min(), logits).max(axis=1)).sum())

    def best(self) -> tuple[float, float]:
        """The temperature and its loss.

        As Platt did, it takes 1 label in n + 2 to be wrong. Otherwise a split with no mistake would ask for certainty.
        """
        losses = self._losses + self._margins / TEMPERATURES / (self._count + 2)
        nearest_first = np.argsort(np.abs(np.log(TEMPERATURES)))  # Where all do alike, nothing is changed.
        chosen = nearest_first[losses[nearest_first].argmin()]
        return float(TEMPERATURES[chosen]), float(losses[chosen])


class SigmoidTemperatureSearch(TemperatureSearch):
    def add(self, logits: np.ndarray, truth: np.ndarray) -> None:
        super().add(*as_two_classes(logits, truth))


def as_two_classes(logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row for each label of each example: a choice between two classes, of which `absent` has the logit 0."""
    is_there = truth.reshape(-1, 1)
    return logits.reshape(-1, 1) * [1, 0], np.hstack([is_there, ~is_there])
