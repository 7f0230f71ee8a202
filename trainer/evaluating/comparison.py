"""The served model beside a new one, example by example. Both answer as exports, so rounding favours neither."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline import tasks
from pipeline.dataset import Dataset
from pipeline.statistics import differences
from pipeline.statistics.differences import Difference, Series
from trainer.evaluating import descriptions, predictions
from trainer.evaluating.predictions import IncomparableError, Predictor
from trainer.evaluating.scores import Columns, Scores, tally, with_truth
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

LEAST_EXAMPLES = 10


def compare(
    built: BuiltModel, dataset: Dataset, split: str, served: Predictor, candidate: Predictor, seen: np.ndarray | None
) -> dict[str, Any]:
    """On the examples that neither model learned from. `seen` is the rows that one did, if that is known."""
    predictions.check_comparable(dataset.schema, served.schema)
    groups, is_new = descriptions.groups(dataset, split), np.ones(dataset.count(split), bool)
    if seen is not None and split != "train":  # With nothing held out, both have learned it all alike.
        is_new[seen if groups is None else np.isin(groups, groups[seen])] = False
    is_fair = bool(is_new.all() or is_new.sum() >= LEAST_EXAMPLES)
    is_scored, classes = is_new | (not is_fair), built.schema.classes
    groups, shared = (
        None if groups is None else groups[is_scored],
        np.flatnonzero([n in served.schema.classes for n in classes]),
    )
    (old, old_shared), (new, new_shared) = (
        _score(built, candidate.features or dataset, dataset, split, side, is_scored, shared, served.schema.classes)
        for side in (served, candidate)
    )
    by_metric = _paired(built, old, new, groups)
    directed = (
        name for name in (built.ranking_metric, *by_metric) if name == built.ranking_metric or tasks.meaning(name)
    )
    found = {"all": whole} if (whole := next(filter(None, map(by_metric.get, directed)), None)) else {}
    if new_shared and len(rows := np.flatnonzero(new_shared["counts"])):
        before = built.task.shared_series(old_shared)
        for name, (metric, after) in built.task.shared_series(new_shared).items():
            found[name] = differences.between(metric, True, before[name][1], after, rows, groups)
    significant = _apart(old, new) | {name: own.is_beyond_noise for name, own in by_metric.items()}
    return {
        "served": old.metrics,
        "candidate": new.metrics,
        "examples": new.count,
        "seen": None if seen is None else int((~is_new).sum()),
        "is_fair": bool(is_new.all()) or (is_fair and new.metrics.get(built.ranking_metric, 0) is not None),
        "shared_classes": len(shared),
        "served_misses": list(built.task.missed_classes(old.kept)),
        "significant": significant,
        "differences": {name: difference._asdict() for name, difference in found.items()},
    }


def _score(
    built: BuiltModel,
    fed: Dataset,
    dataset: Dataset,
    split: str,
    side: Predictor,
    is_scored: np.ndarray,
    shared: np.ndarray,
    served_classes: tuple[str, ...],
) -> tuple[Scores, Arrays]:
    """Also what the task keeps of the `shared` classes, if the two models' differ."""
    task, size, count = built.task, built.config.evaluate.batch_per_replica, int(is_scored.sum())
    on_shared, has_other_classes = Columns(count), set(served_classes) != set(built.schema.classes)

    def read(wanted: str) -> Iterator[Arrays]:
        """A model may read splits again, and other splits too."""
        marks = is_scored if wanted == split else np.ones(fed.count(wanted), bool)
        served = side.on(built, dataset, wanted, np.flatnonzero(marks), keeps=wanted == split)
        tallies = has_other_classes and wanted == split and not on_shared.arrays
        for number, stored in enumerate(batches.in_batches(fed, wanted, size)):
            rows = marks[number * size : (number + 1) * size]
            if some := list(itertools.islice(served, int(rows.sum()))):
                joined = {name: np.concatenate([own[name] for own in some]) for name in task.compared_outputs}
                taken = {name: own[rows] for name, own in stored.items()}
                batch = predictions.with_metrics(built, taken, task.translate(joined, taken, side.schema))
                if tallies:
                    on_shared.add(task.keep_shared(with_truth(batch), shared))
                yield batch

    if has_other_classes and not len(shared) and task.predicts_classes:
        raise IncomparableError("it knows none of this model's classes")
    return tally(built, read, split, count, wants_intervals=True)[0], on_shared.arrays


def _paired(built: BuiltModel, old: Scores, new: Scores, groups: np.ndarray | None) -> dict[str, Difference]:
    """For each metric that any choice of examples has."""
    rows, found = np.arange(new.count), {}
    for name in (name for name in new.of(rows) if "/" not in name):
        meaning = tasks.meaning(name)
        is_higher = (
            built.model.higher_is_better if name == built.ranking_metric else bool(meaning and meaning.higher_is_better)
        )
        found[name] = differences.between(name, is_higher, _series(old, name), _series(new, name), rows, groups)
    if built.config.evaluate.kid and new.count > 2:
        before, after = (Series.mean_of(side.distances.kid_shares()) for side in (old, new))
        whole = differences.between("kid", False, before, after, np.arange(len(new.distances.kid_shares())))
        found["kid"] = whole._replace(better=None, worse=None)  # One image has no KID.
    return found


def _apart(old: Scores, new: Scores) -> dict[str, bool]:
    """For metrics that have only an interval, such as swd: whether the two differ by more than their joint error."""
    found = {}
    for name in old.given_intervals.keys() & new.given_intervals.keys():
        before, after = old.metrics.get(name), new.metrics.get(name)
        if before is not None and after is not None:
            reaches = (np.ptp(side.given_intervals[name]) / 2 for side in (old, new))
            found[name] = abs(after - before) > math.hypot(*reaches)
    return found


def _series(scores: Scores, name: str) -> Series:
    if name in scores.means:
        return Series.mean_of(scores.means[name])
    width = sum(array[0].size for _, kept in scores.measured for array in kept.values())
    return Series(lambda rows: scores.of(rows).get(name, np.nan), width=max(1, width))
