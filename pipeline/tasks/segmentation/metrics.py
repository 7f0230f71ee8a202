"""IoU and its relatives, from counts of pixels."""

import numpy as np

from pipeline.statistics.counts import by_class, mean_of_defined, ratio
from pipeline.tasks.base import Arrays, Measure


class IoU(Measure):
    class_families = {"miou": "iou"}

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes

    def keep(self, batch: Arrays) -> Arrays:
        return {"tallies": tallies(batch["mask"], batch["output"], np.arange(len(self._classes)))}

    def values(self, kept: Arrays) -> dict[str, float]:
        found = scores(kept["tallies"].sum(axis=0, dtype=np.int64), self._classes)
        return {name: float(value) for name, value in found.items()}

    def example_values(self, kept: Arrays) -> Arrays:
        return scores(kept["tallies"])


def tallies(truth: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[example, 3, class]: the pixels that are right, true and predicted, where the truth is one of `classes`."""
    pairs = zip(truth, predicted, np.isin(truth, classes), strict=True)
    counted = [by_class(own[kept], other[kept].clip(0).astype(int), classes[-1] + 1) for own, other, kept in pairs]
    return np.array(counted, np.int32)[..., classes]


def scores(counts: np.ndarray, classes: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """From tallies [..., 3, class] to metrics [...], and each class's too if they are named.

    A class that is neither true nor predicted anywhere is NaN, and is left out of the means.
    """
    right, true, predicted = np.moveaxis(counts, -2, 0)
    ious, dices = ratio(right, true + predicted - right), ratio(2 * right, true + predicted)
    found = {"miou": mean_of_defined(ious), "dice": mean_of_defined(dices)}
    found["pixel_accuracy"] = ratio(right.sum(-1), true.sum(-1))
    for family, values in (("iou", ious), ("dice", dices), ("pixel_accuracy", ratio(right, true))):
        found |= {f"{family}/{name}": values[..., number] for number, name in enumerate(classes)}
    return found
