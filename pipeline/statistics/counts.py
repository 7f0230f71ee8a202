"""Counts and means that several tasks' metrics and baselines rest on."""

from collections.abc import Iterable, Mapping

import numpy as np


def by_class(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """[3, class]: how often each was rightly predicted, was true, and was predicted. Other numbers are left out."""
    return np.stack(
        [np.bincount(own, minlength=classes)[:classes] for own in (truth[truth == predicted], truth, predicted)]
    )


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return np.asarray(np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0))


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def mean_row(batches: Iterable[Mapping[str, np.ndarray]], name: str) -> np.ndarray:
    total, count = np.zeros(()), 0
    for batch in batches:
        total, count = total + batch[name].sum(axis=0, dtype="float64"), count + len(batch[name])
    return total / count
