"""One pass over a split, keeping a few numbers an example, so that any choice of examples can be scored afterwards."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pipeline import tasks
from pipeline.artifacts.evaluations import Interval, Metrics
from pipeline.statistics import intervals, randomization
from pipeline.tasks.base import PREDICTED, Task
from trainer.evaluating import image_distances
from trainer.learning.built_model import METRIC_PREFIX, TRUTH_PREFIX, BuiltModel
from trainer.model import Arrays, Measure, Results, Summary

Reader = Callable[[str], Iterator[Arrays]]  # Yields what BuiltModel.infer returns for a split, without padding.

NUMBERS_PER_CALL = 2000  # What scoring costs on no examples at all.


@dataclasses.dataclass(frozen=True)
class Scores:
    count: int
    metrics: Metrics
    means: Arrays  # What the model's metrics() gave each example.
    measured: list[tuple[Measure, Arrays]]
    kept: Arrays  # By the task. Like `sketches`, it is empty unless intervals were wanted.
    sketches: Arrays  # Of examples that are evenly spread.
    distances: image_distances.Tally
    summarized: list[str]  # The metrics that came from the model's summarize().
    given_intervals: dict[str, Interval]  # Of metrics that cannot be worked out again for other examples.
    groups: np.ndarray | None = None  # A number for each example, if some belong together.

    def of(self, rows: np.ndarray) -> dict[str, float]:
        """The metrics that some examples can have. A row may come twice."""
        values = self.means_of(rows)
        for measure, kept in self.measured:
            values |= measure.values(_taken(kept, rows))
        return values

    def means_of(self, rows: np.ndarray) -> dict[str, float]:
        return {name: _mean(column[rows]) for name, column in self.means.items()}

    def mean_intervals(self, rows: np.ndarray) -> dict[str, Interval]:
        found = {name: intervals.of_mean(column[rows], self._groups_of(rows)) for name, column in self.means.items()}
        return {name: interval for name, interval in found.items() if interval}

    def intervals_of(self, rows: np.ndarray, sharers: int = 1) -> dict[str, Interval]:
        """Of the metrics in `of`. `sharers` is how many such calls must share the time."""
        found = self.mean_intervals(rows)
        for measure, kept in self.measured:
            taken = _taken(kept, rows)
            cost = sharers * (sum(array.size for array in taken.values()) + NUMBERS_PER_CALL)
            resamples = intervals.affordable_resamples(cost)
            found |= _measure_intervals(measure, taken, len(rows), resamples, self._groups_of(rows))
        return found

    def example_values(self) -> Arrays:
        columns = dict(self.means)
        for measure, kept in self.measured:
            columns |= measure.example_values(kept)
        return columns

    def widened_intervals(self) -> dict[str, Interval]:
        """The given ones take every example as independent. This takes each group as a single one."""
        factor = 1 if self.groups is None else math.sqrt(self.count / len(np.unique(self.groups)))
        reaches = {
            name: ((low + high) / 2, factor * (high - low) / 2) for name, (low, high) in self.given_intervals.items()
        }
        return {name: (middle - reach, middle + reach) for name, (middle, reach) in reaches.items()}

    def p_value(self, task: Task) -> float | None:
        """Of agreeing with the ground truth as well by chance. None for outputs that cannot be set beside it."""
        found = []
        for predicted, truth in task.agreements(self.kept, self.sketches):
            rows = np.arange(0, self.count, 1 if len(truth) == self.count else _stride(self.count))
            found.append(randomization.p_value(predicted, truth, self._groups_of(rows)))
        return max(found, default=None)

    def _groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]


def tally(
    built: BuiltModel,
    read: Reader,
    split: str,
    count: int,
    title: str = "",
    *,
    summarizes: bool = True,
    wants_intervals: bool = False,
) -> tuple[Scores, Summary]:
    model, stride = built.model, _stride(count)
    measures, distances = model.measures(), image_distances.Tally(built, count)
    sketches, means, kept, *measured = (Columns(n) for n in (math.ceil(count / stride), *[count] * (2 + len(measures))))

    def tallied() -> Iterator[Arrays]:
        seen = 0
        for batch in read(split):
            means.add({n.removeprefix(METRIC_PREFIX): v for n, v in batch.items() if n.startswith(METRIC_PREFIX)})
            distances.add(batch)
            for measure, columns in zip(measures, measured, strict=True):
                columns.add(measure.keep(batch))
            size = len(batch[built.schema.input_field])
            if wants_intervals:
                kept.add(built.task.keep(own := with_truth(batch)))
                if len(rows := np.arange(-seen % stride, size, stride)):
                    sketches.add(built.task.sketch(_taken(own, rows)))
            seen += size
            yield batch

    results = Results(split, count, title, tallied(), read, wants_intervals)
    summary = model.summarize(results) if summarizes else Summary()
    collections.deque(results.batches, maxlen=0)  # Whatever the model did not read still counts.
    pairs = [(measure, columns.arrays) for measure, columns in zip(measures, measured, strict=True)]
    gathered = means.arrays, pairs, kept.arrays, sketches.arrays
    scores = Scores(count, {}, *gathered, distances, [*summary.metrics], {**summary.intervals})
    estimates = distances.result()
    scores.given_intervals.update({name: found.interval for name, found in estimates.items() if found.interval})
    values = scores.of(np.arange(count)) | summary.metrics | {name: found.value for name, found in estimates.items()}
    # A class that is neither there nor predicted has no member in a family such as iou/<class>.
    scores.metrics.update(stored_metrics({n: v for n, v in values.items() if "/" not in n or not math.isnan(v)}))
    return scores, summary


def with_truth(batch: Arrays) -> Arrays:
    """Where an output and a field share a name, the name goes to the field, and the output gets PREDICTED before it."""
    names = [name.removeprefix(TRUTH_PREFIX) for name in batch if name.startswith(TRUTH_PREFIX)]
    return batch | {PREDICTED + n: batch[n] for n in names} | {n: batch[TRUTH_PREFIX + n] for n in names}


def _stride(count: int) -> int:
    return math.ceil(count / randomization.MOST_EXAMPLES)


def stored_metrics(values: Mapping[str, float]) -> Metrics:
    return {name: float(value) if math.isfinite(value) else None for name, value in values.items()}


def stored_intervals(found: Mapping[str, Interval], metrics: Metrics) -> dict[str, Interval]:
    """Those of `metrics`, cut to the values that each can take."""
    stored = {}
    for name, value in metrics.items():
        if value is not None and name in found and np.isfinite(found[name]).all():
            (low, high), meaning = found[name], tasks.meaning(name)
            if meaning and meaning.lowest <= value <= meaning.highest:  # A user's metric may only share the name.
                low, high = max(low, meaning.lowest), min(high, meaning.highest)
            stored[name] = float(min(low, value)), float(max(high, value))
    return stored


class Columns:
    """Arrays with a row for each of a split's examples, filled a batch at a time."""

    def __init__(self, count: int) -> None:
        self.arrays: Arrays = {}
        self._count, self._filled = count, 0

    def add(self, batch: Arrays) -> None:
        size = 0
        for name, rows in batch.items():
            if name not in self.arrays:
                self.arrays[name] = np.zeros((self._count, *rows.shape[1:]), rows.dtype)
            size = len(rows)
            self.arrays[name][self._filled : self._filled + size] = rows
        self._filled += size


def _measure_intervals(
    measure: Measure, kept: Arrays, count: int, resamples: int, groups: np.ndarray | None
) -> dict[str, Interval]:
    drawn = intervals.resampled(lambda rows: measure.values(_taken(kept, rows)), count, resamples, groups)
    least = measure.least_intervals(kept)
    if groups is not None:  # Where nothing went wrong, a group shows no more than one of its examples does.
        singly = measure.least_intervals(_taken(kept, np.unique(groups, return_index=True)[1]))
        flat = (name for name in least.keys() & singly.keys() if np.ptp(drawn.get(name, 0)) == 0)
        least |= {name: intervals.widest(least[name], singly[name]) for name in flat}
    return least | {name: intervals.widest(found, least.get(name, found)) for name, found in drawn.items()}


def _mean(values: np.ndarray) -> float:
    with np.errstate(invalid="ignore"):
        return float(values.mean(dtype="float64"))


def _taken(kept: Arrays, rows: np.ndarray) -> Arrays:
    return {name: array[rows] for name, array in kept.items()}
