"""IoU and its relatives, from counts of pixels."""

import numpy as np

from pipeline.statistics import intervals
from pipeline.statistics.counts import by_class, mean_of_defined, ratio
from pipeline.tasks.base import Arrays, Measure
from pipeline.tasks.segmentation import objects


class IoU(Measure):
    class_families = {"miou": "iou"}

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes, self._background = classes, objects.background(classes)
        self._foreground = 1 - (self._background or 0) if len(classes) == 2 else None

    def keep(self, batch: Arrays) -> Arrays:
        return {"tallies": tallies(batch["mask"], batch["output"], np.arange(len(self._classes)))}

    def values(self, kept: Arrays) -> dict[str, float]:
        found = scores(kept["tallies"].sum(axis=0, dtype=np.int64), self._classes)
        if self._foreground is not None:
            found["foreground_iou"] = found[f"iou/{self._classes[self._foreground]}"]
        found |= {name: ratio(*own) for name, own in self._verdicts(kept).items() if own[1]}
        return {name: float(value) for name, value in found.items()}

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        return {
            name: intervals.of_share(own[0] / own[1], own[1]) for name, own in self._verdicts(kept).items() if own[1]
        }

    def example_values(self, kept: Arrays) -> Arrays:
        if self._foreground is None:
            return scores(kept["tallies"])
        right, true, predicted = kept["tallies"][..., self._foreground].T
        return {"foreground_iou": ratio(right, true + predicted - right), **scores(kept["tallies"])}

    def _verdicts(self, kept: Arrays) -> dict[str, np.ndarray]:
        """How many images got the wrong verdict, on whether they hold anything, of how many that could."""
        if self._background is None:
            return {}
        holds, is_flagged = np.delete(kept["tallies"][:, 1:], self._background, 2).any(axis=2).T
        parts = {"wrongly_passed": (~is_flagged & holds, holds), "wrongly_flagged": (is_flagged & ~holds, ~holds)}
        return {name: np.sum(own, axis=1) for name, own in parts.items()}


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
