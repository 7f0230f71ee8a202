"""A classifier's metrics that are no mean over its examples."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from trainer.metrics import classification, intervals
from trainer.model import Arrays, Measure


class OneLabel(Measure):
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes

    def keep(self, batch: Arrays) -> Arrays:
        return {"label": batch["label"], "guess": batch["probabilities"].argmax(axis=1)}

    def values(self, kept: Arrays) -> dict[str, float]:
        hits, present, chosen = classification.class_counts(kept["label"], kept["guess"], len(self._classes))
        return {
            "balanced_accuracy": float(np.mean(hits[present > 0] / present[present > 0])),
            "macro_f1": _mean_of_defined(classification.f1_scores(hits, present, chosen)),
        }

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        count = _effective_count(np.bincount(kept["label"]))
        return {name: intervals.of_share(value, count) for name, value in self.values(kept).items()}


class SeveralLabels(Measure):
    class_families: ClassVar = {"mean_average_precision": "average_precision"}

    def __init__(self, classes: Sequence[str]) -> None:
        self._names = [f"average_precision/{name}" for name in classes]

    def keep(self, batch: Arrays) -> Arrays:
        return {"truth": batch["labels"] > 0, "scores": batch["probabilities"], "chosen": batch["chosen"]}

    def values(self, kept: Arrays) -> dict[str, float]:
        counts = classification.label_counts(kept["truth"], kept["chosen"])
        precisions = classification.average_precisions(kept["truth"], kept["scores"])
        return {
            "mean_average_precision": _mean_of_defined(precisions),
            "macro_f1": _mean_of_defined(classification.f1_scores(*counts)),
            "micro_f1": float(classification.f1_scores(*map(np.sum, counts))),
            **{name: value for name, value in zip(self._names, precisions.tolist(), strict=True) if value >= 0},
        }

    def least_intervals(self, kept: Arrays) -> dict[str, intervals.Interval]:
        """Each as a share of the positives that it rests on."""
        positives = kept["truth"].sum(axis=0)
        if not positives.any():
            return {}
        counts = dict(zip(self._names, positives.tolist(), strict=True))
        overall = min(_effective_count(positives), len(kept["truth"]))
        return {name: intervals.of_share(value, counts.get(name, overall)) for name, value in self.values(kept).items()}


def _effective_count(counts: np.ndarray) -> float:
    """How many examples an average over classes is worth. Rare classes bring it down."""
    present = counts[counts > 0]
    return float(len(present) ** 2 / (1 / present).sum())


def _mean_of_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
