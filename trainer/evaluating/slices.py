"""The metrics of each slice of a split, and which slice is the worst."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.artifacts.evaluations import BY_CLASS, Interval, Slice
from trainer.evaluating.descriptions import Slices
from trainer.evaluating.scores import Scores, stored_intervals, stored_metrics

FEWEST_EXAMPLES = 5  # A smaller slice is named the worst only where no larger one can be.


def score(scores: Scores, groups: Slices, whole: dict[str, Interval]) -> list[Slice]:
    """`whole` holds the whole split's intervals."""
    families = {name: family for measure, _ in scores.measured for name, family in measure.class_families.items()}
    slices, sharers = [], sum(by != BY_CLASS for by, _ in groups)
    for (by, value), rows in groups.items():
        if by == BY_CLASS:  # An average over classes means nothing within one, so the class's own score stands in.
            own = {name: f"{family}/{value}" for name, family in families.items()}
            metrics = stored_metrics(scores.means_of(rows)) | {name: scores.metrics.get(own[name]) for name in own}
            found = scores.mean_intervals(rows) | {name: whole[own[name]] for name in own if own[name] in whole}
        else:
            metrics = stored_metrics({name: number for name, number in scores.of(rows).items() if "/" not in name})
            found = whole if len(rows) == scores.count else scores.intervals_of(rows, sharers)
        intervals = stored_intervals(found, metrics)
        slices.append(Slice(by=by, value=value, examples=len(rows), metrics=metrics, intervals=intervals))
    return slices


def within_examples(scores: Scores) -> Iterator[Slice]:
    """Such as those of small objects. Every example has a say, and `examples` counts those that hold one."""
    rows = np.arange(scores.count)
    for measure, kept in scores.measured:
        for by, value, count, part in measure.slices(kept):
            own = dataclasses.replace(scores, means={}, measured=[(part, kept)])
            metrics = stored_metrics({name: number for name, number in own.of(rows).items() if "/" not in name})
            intervals = stored_intervals(own.intervals_of(rows, 3), metrics)
            yield Slice(by=by, value=value, examples=count, metrics=metrics, intervals=intervals)


def worst(slices: Sequence[Slice], metric: str, sign: int, whole: float | None) -> Slice | None:
    """Of those that are worse than the whole split. `sign` is 1 if higher is better, and otherwise -1."""
    if whole is None:
        return None
    values = [(part, value) for part in slices if (value := part.metrics.get(metric)) is not None]
    below = [(part, value) for part, value in values if sign * value < sign * whole and not np.isclose(value, whole)]
    if not below:
        return None
    return min(below, key=lambda pair: (pair[0].examples < FEWEST_EXAMPLES, sign * pair[1], -pair[0].examples))[0]
