"""How well predicted masks overlap the true ones, from counts of pixels. It needs no TensorFlow."""

import numpy as np


def confusion(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """[true class, predicted class]. A pixel whose truth is no class, as an ignored one's is, is not counted."""
    counted = truth < class_count
    pairs = truth[counted].astype(np.int64) * class_count + predicted[counted]
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def tallies(matrix: np.ndarray) -> np.ndarray:
    """[3, class]: the pixels that are right, true and predicted. Examples' tallies add up to those of their split."""
    return np.stack([matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)])


def scores(counts: np.ndarray, classes: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """From tallies [..., 3, class] to metrics [...], and each class's too if they are named.

    A class that is neither true nor predicted anywhere is NaN, and is left out of the means.
    """
    right, true, predicted = np.moveaxis(counts, -2, 0)
    ious, dices = _ratio(right, true + predicted - right), _ratio(2 * right, true + predicted)
    found = {"miou": _mean(ious), "dice": _mean(dices), "pixel_accuracy": _ratio(right.sum(-1), true.sum(-1))}
    for family, values in (("iou", ious), ("dice", dices), ("pixel_accuracy", _ratio(right, true))):
        found |= {f"{family}/{name}": values[..., number] for number, name in enumerate(classes)}
    return found


def _mean(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(np.shape(above), np.nan), where=below > 0)
