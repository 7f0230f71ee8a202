"""The served model beside a new one, example by example. Both run as exports, so that rounding favours neither."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.artifacts import metric_text
from pipeline.artifacts.outcomes import Difference
from pipeline.dataset import Dataset
from trainer.evaluating import scoring
from trainer.evaluating.loaded_export import LoadedExport
from trainer.evaluating.scores import Scores, tally
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.metrics import differences
from trainer.metrics.differences import Series
from trainer.metrics.shared_classes import SharedClasses
from trainer.model import Arrays


def compare(
    built: BuiltModel,
    dataset: Dataset,
    split: str,
    served: LoadedExport,
    candidate: LoadedExport,
    seen: np.ndarray | None,
) -> dict[str, Any]:
    """`seen` is the rows that the served model was trained on, if that is known."""
    (old, old_shared), (new, new_shared) = (
        _score(built, dataset, split, export, served.schema.classes) for export in (served, candidate)
    )
    assert new is not None
    found = _paired(built, old, new, seen if split != "train" else None) if old else {}
    if old_shared and new_shared and len(rows := new_shared.rows()):
        (metric, before), (_, after) = old_shared.series(), new_shared.series()
        found["shared"] = differences.between(metric, True, before, after, rows)
        if (old_answers := old_shared.as_answered()) and (new_answers := new_shared.as_answered()):
            found["shared_as_answered"] = differences.between(metric, True, old_answers, new_answers, rows)
    if not (old or found):
        raise scoring.IncomparableError(f"none of its classes is in the masks of {split}")
    return {
        "served": old.metrics if old else {},
        "candidate": new.metrics,
        "examples": new.count,
        "seen": None if seen is None else len(seen),
        "shared_classes": len(set(served.schema.classes) & set(built.schema.classes)),
        "differences": {name: difference._asdict() for name, difference in found.items()},
    }


def _score(
    built: BuiltModel, dataset: Dataset, split: str, export: LoadedExport, served_classes: tuple[str, ...]
) -> tuple[Scores | None, SharedClasses | None]:
    schema, predict = built.schema, scoring.through_export(export, built)
    read, known, fields = scoring.reader(built, dataset, predict), set(served_classes), _truth_and_answer(built)
    numbers = np.array([number for number, name in enumerate(schema.classes) if name in known], int)
    if not (fields and len(numbers) and known != set(schema.classes)):
        return tally(built.model, read, split, dataset.count(split))[0], None
    truth, answer = fields
    shared = SharedClasses(schema.kinds[truth], numbers)
    if schema.kinds[truth] == "mask" and not set(export.schema.classes) <= set(schema.classes):
        # The model's own metrics have no place for a pixel of a class that is gone.
        for stored in batches.in_batches(dataset, split, built.config.evaluate.batch_per_replica):
            shared.add(stored[truth], predict(stored[schema.input_field])[answer])
        return None, shared

    def first_pass() -> Iterator[Arrays]:
        for batch in read(split):
            shared.add(batch[truth], batch[answer])
            yield batch

    waiting = {split: first_pass()}  # A model may read splits again.
    scores, _ = tally(built.model, lambda name: waiting.pop(name, None) or read(name), split, dataset.count(split))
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


def _paired(built: BuiltModel, old: Scores, new: Scores, seen: np.ndarray | None) -> dict[str, Difference]:
    """On all the examples, and on those that are new to both, by the first metric that allows it."""
    directions = {built.ranking_metric: built.model.higher_is_better}
    directions |= {n: m.higher_is_better for n in new.means if n not in directions and (m := metric_text.meaning(n))}
    rows, found = np.arange(new.count), {}
    if built.ranking_metric == "kid" and built.config.evaluate.kid and new.count > 2:
        before, after = (Series.mean_of(side.distances.kid_shares()) for side in (old, new))
        whole = differences.between("kid", False, before, after, np.arange(len(new.distances.kid_shares())))
        found["all"] = whole._replace(better=None, worse=None)  # One picture has no KID.
    possible = new.of(rows)
    if name := next((name for name in directions if name in possible), None):
        sides = _series(old, name), _series(new, name)
        if "all" not in found:
            found["all"] = differences.between(name, directions[name], *sides, rows)
        if seen is not None and 0 < len(seen) < new.count:
            found["unseen"] = differences.between(name, directions[name], *sides, np.setdiff1d(rows, seen))
    return found


def _series(scores: Scores, name: str) -> Series:
    if name in scores.means:
        return Series.mean_of(scores.means[name])
    width = sum(array[0].size for _, kept in scores.kept for array in kept.values())
    return Series(lambda rows: scores.of(rows).get(name, np.nan), width=max(1, width))
