"""Stratified group folds, for cross-validation."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.dataset import Dataset
from pipeline.formats import records
from pipeline.preparation import leaks
from pipeline.schema import GROUP, RUN

USUAL_COUNT = 5


class Folds(NamedTuple):
    """Each has a number for every example."""

    fold: np.ndarray  # -1 for one that is never learned from, and has no sibling that is.
    group: np.ndarray
    thing: np.ndarray  # As `group`, but consecutive files that are only cut into runs count singly.
    ungrouped: np.ndarray  # The fold that it would be in if no examples belonged together.


def of_split(dataset: Dataset, split: str, count: int) -> Folds:
    schema, strata, names, draws = dataset.schema, [], [], []
    for features in map(records.decode_features, dataset.payloads(split)):
        strata.append(schema.classes_in(features))
        names.append(features.get(GROUP, [b""])[0])
        draws.append(records.digest_of(features[schema.input_field][0]))
    groups = leaks.first_named(names)
    things = leaks.first_named(b"" if name.startswith(RUN.encode()) else name for name in names)
    dealt, (folds, ungrouped) = dataset.as_stored.count(dataset.stored_as(split)[0]), np.full((2, len(draws)), -1)
    folds[:dealt] = assign(strata[:dealt], groups.tolist(), draws[:dealt], count)
    ungrouped[:dealt] = assign(strata[:dealt], range(dealt), draws[:dealt], count)
    return Folds(folds[groups], groups, things, ungrouped)


def assign(strata: Sequence[Sequence[int]], groups: Sequence[int], draws: Sequence[int], count: int) -> np.ndarray:
    """Groups queue under their rarest class, by `draws`, and each queue is cut into equal parts.

    So a new or relabelled example moves few others, and two runs can be compared with little noise.
    """
    totals, members = collections.Counter(label for own in strata for label in own), collections.defaultdict(list)
    for row in sorted(range(len(draws)), key=draws.__getitem__):
        members[groups[row]].append(row)
    queues, folds = collections.defaultdict(list), np.zeros(len(draws), int)
    for rows in members.values():
        labels = (label for row in rows for label in strata[row])
        queues[min(labels, key=lambda label: (totals[label], label), default=-1)].append(rows)
    for label, queue in queues.items():
        sizes = np.array(list(map(len, queue)))
        for rows, middle in zip(queue, (sizes.cumsum() - sizes / 2) / sizes.sum(), strict=True):
            folds[rows] = (int(middle * count) + label) % count  # Or rare classes would all fill the same folds.
    return folds
