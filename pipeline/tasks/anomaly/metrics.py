"""Measures of an anomaly detector. Label 0 is good, and the others are kinds of defect."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import ndimage

from pipeline.formats import geometry
from pipeline.formats.masks import IGNORED
from pipeline.statistics import counts, intervals, randomization
from pipeline.tasks.base import Arrays, Measure

LEVELS = 256
MOST_FALSE_PIXELS = 0.3  # Where the area under the per-region overlap ends, as in MVTec AD.


class Images(Measure):
    class_families: ClassVar = {"auroc": "auroc", "recall": "recall"}

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes

    def keep(self, batch: Arrays) -> Arrays:
        return {name: batch[name] for name in ("label", "score", "is_anomaly")}

    def values(self, kept: Arrays) -> dict[str, float]:
        is_good = kept["label"] == 0
        found = {"false_alarm_rate": _mean(kept["is_anomaly"][is_good])}
        for suffix, rows in self._kinds(kept).items():
            found[f"auroc{suffix}"] = auroc(kept["score"][is_good], kept["score"][rows])
            found[f"recall{suffix}"] = _mean(kept["is_anomaly"][rows])
        return found

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        """An AUROC is as uncertain as a share of the smaller side, at most."""
        good = int((kept["label"] == 0).sum())
        sizes = {"false_alarm_rate": good}
        for suffix, rows in self._kinds(kept).items():
            sizes |= {f"auroc{suffix}": min(good, rows.sum()), f"recall{suffix}": rows.sum()}
        values = self.values(kept).items()
        return {name: intervals.of_share(value, sizes[name]) for name, value in values if sizes[name]}

    def _kinds(self, kept: Arrays) -> dict[str, np.ndarray]:
        each = {f"/{name}": kept["label"] == label for label, name in enumerate(self._classes) if label}
        return {"": kept["label"] > 0, **each}


class Pixels(Measure):
    """On the heat map's 8 bits, at the model's size. A defective image with no mask counts for nothing."""

    def keep(self, batch: Arrays) -> Arrays:
        if "heatmap" not in batch:
            return {}
        return {"counts": np.stack(list(map(_histograms, batch["heatmap"], batch["mask"])))}

    def values(self, kept: Arrays) -> dict[str, float]:
        if not (kept and (totals := kept["counts"].sum(axis=0, dtype=np.float64)).any(axis=1).all()):
            return {}
        false, true, overlap = np.pad(totals[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0))) / totals.sum(axis=1)[:, None]
        return {"pixel_auroc": _area(false, true, 1), "aupro": _area(false, overlap, MOST_FALSE_PIXELS)}


def auroc(good: np.ndarray, defective: np.ndarray) -> float:
    """How often a defective image scores above a good one. Ties count half."""
    if not (len(good) and len(defective)):
        return np.nan
    ranks = randomization.ranks(np.concatenate([good, defective])[:, None])
    return float(ranks[len(good) :].mean() - ranks[: len(good)].mean() + 0.5)


def _histograms(heatmap: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """[3, level]: of the good pixels, of the defective ones, and of those again with each region weighing 1."""
    levels = geometry.resize(np.rint(np.nan_to_num(heatmap).clip(0, 1) * (LEVELS - 1)).astype(np.uint8), mask.shape)
    regions = ndimage.label(mask[..., 0] == 1, np.ones((3, 3)))[0][mask[..., 0] == 1]
    good, defective = levels[(mask != 1) & (mask != IGNORED)], levels[mask == 1]
    parts = (good, None), (defective, None), (defective, 1 / np.bincount(regions)[regions])
    return np.float32([np.bincount(own, weights, LEVELS) for own, weights in parts])


def _area(across: np.ndarray, up: np.ndarray, end: float) -> float:
    """Under a curve up to `end`, as a share of the most that it could be."""
    cut, heights = np.minimum(across, end), np.where(across > end, np.interp(end, across, up), up)
    return float(np.diff(cut) @ (heights[1:] + heights[:-1]) / 2 / end)


def _mean(flags: np.ndarray) -> float:
    return float(counts.ratio(flags.sum(), np.array(len(flags))))
