"""Reads a split for a model to calibrate on, and again with the held-out predictions that it gives back."""

from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.artifacts import evaluations
from pipeline.artifacts.evaluations import Scored
from pipeline.dataset import Dataset
from pipeline.files import content_cache, storage
from pipeline.preparation.folds import Folds
from trainer.evaluating import predictions
from trainer.evaluating.scores import stored_intervals, tally
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, HeldOut

LEAST_GROUPED_SHARE = 0.1  # With fewer examples in groups, a better score without them is chance.


def with_columns(read: Iterable[Arrays], columns: Arrays, field: str) -> Iterator[tuple[Arrays, Arrays]]:
    """Each batch, and its rows of `columns`."""
    first = 0
    for batch in read:
        rows = slice(first, first := first + len(batch[field]))
        yield batch, content_cache.take(columns, rows)


def scored(
    built: BuiltModel, dataset: Dataset, split: str, outputs: Arrays, size: int, rows: np.ndarray | None = None
) -> Iterator[Arrays]:
    """As the engines infer a split, or some rows of it, had the model given these outputs."""
    wanted = np.arange(dataset.count(split)) if rows is None else rows
    marks = np.isin(np.arange(dataset.count(split)), wanted)
    payloads = (payload for payload, is_wanted in zip(dataset.payloads(split), marks, strict=True) if is_wanted)
    stored = batches.decoded(payloads, len(wanted), dataset.schema, size)
    return (
        predictions.with_metrics(built, *pair) for pair in with_columns(stored, outputs, dataset.schema.input_field)
    )


def ungrouped(
    built: BuiltModel, dataset: Dataset, held: HeldOut, folds: Folds, honest: Scored, size: int
) -> Scored | None:
    """The ranking metric with siblings in training, if its interval lies beyond the honest score."""
    name = built.ranking_metric
    if not held.ungrouped or np.mean(np.bincount(folds.group)[folds.group] > 1) < LEAST_GROUPED_SHARE:
        return None
    rows, outputs = held.ungrouped
    scores, _ = tally(
        built, lambda split: scored(built, dataset, split, outputs, size, rows), "val", len(rows), summarizes=False
    )
    metrics, sign = {name: scores.metrics.get(name)}, 1 if built.model.higher_is_better else -1
    found = stored_intervals(scores.intervals_of(np.arange(len(rows))), metrics)
    is_better = found and all(sign * end > sign * (honest.metrics[name] or 0) for end in found[name])
    return Scored(examples=len(rows), metrics=metrics, intervals=found) if is_better else None


def save(model_dir: str, facts: content_cache.Table | None, held: HeldOut, folds: Folds) -> None:
    """Under hashes of the training images, so that a later model can be set beside this one on them."""
    if facts:
        table = {"digest": facts["digest"], "fold": folds.fold} | {
            f"output/{n}": v for n, v in held.predictions.items()
        }
        content_cache.write_table(storage.join(model_dir, evaluations.OUT_OF_FOLD), table)


def known(path: str, dataset: Dataset, split: str, groups: np.ndarray | None) -> dict[int, Arrays]:
    """By row, the stored predictions that were made without any of the example's present group."""
    table, facts = content_cache.read_table(path), dataset.facts(split)
    if not (table and facts):
        return {}
    place_of = {digest: place for place, digest in enumerate(table["digest"].tolist())}
    places = np.array([place_of.get(digest, -1) for digest in facts["digest"].tolist()])
    folds = np.where(places < 0, -1, table["fold"][places])
    groups = np.arange(len(places)) if groups is None else groups
    is_usable = (places >= 0) & ~np.isin(groups, groups[folds != folds[groups]])  # A group is numbered by a member.
    outputs = {name.removeprefix("output/"): own for name, own in table.items() if name.startswith("output/")}
    return {row: content_cache.take(outputs, places[row : row + 1]) for row in np.flatnonzero(is_usable).tolist()}
