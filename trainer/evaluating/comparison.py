"""The served model beside a new one, example by example. Both run as exports, so that rounding favours neither."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.artifacts import metric_text
from pipeline.artifacts.outcomes import Difference
from pipeline.dataset import Dataset
from trainer.evaluating import descriptions, evidence, scoring
from trainer.evaluating.loaded_export import LoadedExport
from trainer.evaluating.scores import Scores, tally
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.metrics import differences
from trainer.metrics.differences import Series
from trainer.metrics.shared_classes import SharedClasses
from trainer.model import Arrays

LEAST_EXAMPLES = 10


class Side(NamedTuple):
    export: LoadedExport
    inputs: np.ndarray | None = None  # The split's sources as this export takes them, if the dataset's are not.


def compare(
    built: BuiltModel, dataset: Dataset, split: str, served: Side, candidate: Side, seen: np.ndarray | None
) -> dict[str, Any]:
    """On the examples that neither model learned from. `seen` is the rows that one did, if that is known."""
    groups, is_new = descriptions.groups(dataset, split), np.ones(dataset.count(split), bool)
    if seen is not None and split != "train":  # With nothing held out, both have learned it all alike.
        is_new[seen if groups is None else np.isin(groups, groups[seen])] = False
    is_fair = bool(is_new.all() or is_new.sum() >= LEAST_EXAMPLES)
    is_scored, known = is_new | (not is_fair), served.export.schema.classes
    groups = None if groups is None else groups[is_scored]
    (old, old_shared), (new, new_shared) = (
        _score(built, dataset, split, side, is_scored, known) for side in (served, candidate)
    )
    assert new is not None
    by_metric = _paired(built, old, new, groups) if old else {}
    shown = next(
        (name for name in (built.ranking_metric, *by_metric) if name in by_metric and _has_direction(built, name)), None
    )
    found = {"all": by_metric[shown]} if shown else {}
    if old_shared and new_shared and len(rows := new_shared.rows()):
        (metric, before), (_, after) = old_shared.series(), new_shared.series()
        found["shared"] = differences.between(metric, True, before, after, rows, groups)
        if (old_answers := old_shared.as_answered()) and (new_answers := new_shared.as_answered()):
            found["shared_as_answered"] = differences.between(metric, True, old_answers, new_answers, rows, groups)
    if not (old or found):
        raise scoring.IncomparableError(f"none of its classes is in the masks of {split}")
    significant = (_apart(old, new) if old else {}) | {name: own.is_beyond_noise for name, own in by_metric.items()}
    return {
        "served": old.metrics if old else {},
        "candidate": new.metrics,
        "examples": new.count,
        "seen": None if seen is None else int((~is_new).sum()),
        "is_fair": is_fair,
        "shared_classes": len(set(known) & set(built.schema.classes)),
        "served_misses": list(evidence.missed_classes(old.answers, old.pixels, built.schema.classes)) if old else [],
        "significant": significant,
        "differences": {name: difference._asdict() for name, difference in found.items()},
    }


def _score(
    built: BuiltModel, dataset: Dataset, split: str, side: Side, is_scored: np.ndarray, served_classes: tuple[str, ...]
) -> tuple[Scores | None, SharedClasses | None]:
    schema, predict, count = built.schema, scoring.through_export(side.export, built), int(is_scored.sum())
    size = built.config.evaluate.batch_per_replica

    def predicted(wanted: str) -> Iterator[tuple[Arrays, Arrays]]:
        """A model may read other splits too."""
        for number, stored in enumerate(batches.in_batches(dataset, wanted, size)):
            inputs, span = stored[schema.input_field], slice(number * size, (number + 1) * size)
            rows = is_scored[span] if wanted == split else np.ones(len(inputs), bool)
            inputs = side.inputs[span] if wanted == split and side.inputs is not None else inputs
            if rows.any():
                yield {name: value[rows] for name, value in stored.items()}, predict(inputs[rows])

    def read(wanted: str) -> Iterator[Arrays]:
        return (scoring.with_predictions(built, *batch) for batch in predicted(wanted))

    known, fields = set(served_classes), _truth_and_answer(built)
    numbers = np.array([number for number, name in enumerate(schema.classes) if name in known], int)
    if not (fields and len(numbers) and known != set(schema.classes)):
        return tally(built.model, read, split, count, wants_intervals=True)[0], None
    truth, answer = fields
    shared = SharedClasses(schema.kinds[truth], numbers)
    if schema.kinds[truth] == "mask" and not set(side.export.schema.classes) <= set(schema.classes):
        # The model's own metrics have no place for a pixel of a class that is gone.
        for stored, outputs in predicted(split):
            shared.add(stored[truth], outputs[answer])
        return None, shared

    def first_pass() -> Iterator[Arrays]:
        for batch in read(split):
            shared.add(batch[truth], batch[answer])
            yield batch

    waiting = {split: first_pass()}  # A model may read splits again.
    scores, _ = tally(built.model, lambda n: waiting.pop(n, None) or read(n), split, count, wants_intervals=True)
    return scores, shared


def _truth_and_answer(built: BuiltModel) -> tuple[str, str] | None:
    """Their names in a batch. None for a model that answers with no class, such as an autoencoder."""
    outputs = scoring.sample_outputs(built)
    masks = [name for name, value in outputs.items() if built.kind_of(name, value) == "mask"]
    for name, kind in built.schema.kinds.items():
        if kind == "mask" and masks:
            return name, masks[0]
        if kind in ("label", "labels") and "probabilities" in outputs:
            return name, "probabilities"
    return None


def _paired(built: BuiltModel, old: Scores, new: Scores, groups: np.ndarray | None) -> dict[str, Difference]:
    """For each metric that any choice of examples has."""
    rows, found = np.arange(new.count), {}
    for name in (name for name in new.of(rows) if "/" not in name):
        meaning = metric_text.meaning(name)
        is_higher = (
            built.model.higher_is_better if name == built.ranking_metric else bool(meaning and meaning.higher_is_better)
        )
        found[name] = differences.between(name, is_higher, _series(old, name), _series(new, name), rows, groups)
    if built.config.evaluate.kid and new.count > 2:
        before, after = (Series.mean_of(side.distances.kid_shares()) for side in (old, new))
        whole = differences.between("kid", False, before, after, np.arange(len(new.distances.kid_shares())))
        found["kid"] = whole._replace(better=None, worse=None)  # One picture has no KID.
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


def _has_direction(built: BuiltModel, name: str) -> bool:
    return name == built.ranking_metric or metric_text.meaning(name) is not None


def _series(scores: Scores, name: str) -> Series:
    if name in scores.means:
        return Series.mean_of(scores.means[name])
    width = sum(array[0].size for _, kept in scores.kept for array in kept.values())
    return Series(lambda rows: scores.of(rows).get(name, np.nan), width=max(1, width))
