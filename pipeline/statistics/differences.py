"""Whether two models differ significantly. Both answered the same examples, so what is tested is each one's change."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pipeline.statistics import intervals

CHANCE = 0.05
LEAST_GROUPS = 5  # With fewer, no loss could ever be significant, so the examples count singly.
ROUNDING = 1e-6  # Of a value: two exports of one model can differ by this much.


class Difference(NamedTuple):
    """The served model beside the new one, on the same examples."""

    metric: str
    higher_is_better: bool
    examples: int
    served: float | None
    candidate: float | None
    better: int | None  # On how many examples the new one is, where a single example has the metric.
    worse: int | None
    is_beyond_noise: bool  # At 95%.


class Series(NamedTuple):
    """One model's metric, on any choice of a split's examples."""

    of: Callable[[np.ndarray], float]
    each: np.ndarray | None = None  # Where the metric is a mean, its value for each example.
    width: int = 1  # How many numbers an example adds to the work of `of`.

    @classmethod
    def mean_of(cls, each: np.ndarray) -> "Series":
        return cls(lambda rows: float(each[rows].mean(dtype=np.float64)), each)


def between(
    metric: str, higher_is_better: bool, old: Series, new: Series, rows: np.ndarray, groups: np.ndarray | None = None
) -> Difference:
    """`groups` has an entry for each of the split's examples."""
    groups = groups[rows] if groups is not None and len(np.unique(groups[rows])) >= LEAST_GROUPS else None
    served, candidate = (value if math.isfinite(value := side.of(rows)) else None for side in (old, new))
    better = worse = None
    if served is None or candidate is None:
        is_beyond_noise = False
    elif old.each is None or new.each is None:
        resamples = intervals.affordable_resamples(len(rows) * new.width)
        found = intervals.resampled(
            lambda own: {metric: new.of(rows[own]) - old.of(rows[own])}, len(rows), resamples, groups
        )
        is_beyond_noise = _excludes_zero(found.get(metric))
    else:
        before, after = old.each[rows].astype(np.float64), new.each[rows].astype(np.float64)
        gains = np.where(np.isclose(after, before, ROUNDING, 0), 0, after - before) * (1 if higher_is_better else -1)
        better, worse = int((gains > 0).sum()), int((gains < 0).sum())
        if not np.isin(gains, (-1, 0, 1)).all():
            is_beyond_noise = _excludes_zero(intervals.of_mean(gains, groups))
        else:
            # Doubled, or gains of 0 and 1 would be taken for a share, whose interval never holds zero.
            holds_by_group = groups is None or _excludes_zero(intervals.of_mean(2 * gains, groups))
            is_beyond_noise = holds_by_group and sign_test(better, worse) < CHANCE
    return Difference(metric, higher_is_better, len(rows), served, candidate, better, worse, is_beyond_noise)


def sign_test(better: int, worse: int) -> float:
    """McNemar's exact test: how often fair coins would split the changed examples at least this unevenly."""
    return min(1, 2 * float(special.bdtr(min(better, worse), better + worse, 0.5)))


def _excludes_zero(interval: intervals.Interval | None) -> bool:
    return interval is not None and (interval[0] > 0 or interval[1] < 0)
