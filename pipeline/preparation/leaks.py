"""Finds what ties examples together: copies of one image, and groups such as a patient's photos."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from pipeline.preparation import similarity

# When most of the data hangs together as near-duplicates, it is one scene under a fixed camera and not copies.
LOOKALIKE_SHARE, LEAST_LOOKALIKES = 0.5, 20

Column: TypeAlias = Sequence[object] | np.ndarray  # A value for each example.


def copies(digests: np.ndarray, thumbnails: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A number for each example that its copies share, and notes for the user."""
    _, firsts, images = np.unique(digests, return_index=True, return_inverse=True)
    alike, distinct = similarity.group_identical(digests[firsts], thumbnails[firsts])
    families, pairs = np.arange(alike.max() + 1), similarity.near_pairs(distinct)
    while some := list(itertools.islice(pairs, max(1, len(families) // similarity.ROWS_AT_ONCE))):
        families = similarity.connected(families, *np.concatenate(some, axis=1))
    families, sizes = families[alike], np.bincount(families[alike])
    if sizes.max() < LEAST_LOOKALIKES or sizes.max() <= LOOKALIKE_SHARE * len(families):
        return families[images], []
    note = (
        f"{sizes.max():,} images look so alike that they cannot all stay on one side of the split, so val may "
        "flatter the model. Name what they share, such as a day or a part, with data.group_column."
    )
    return np.where(families == sizes.argmax(), len(families) + np.arange(len(families)), families)[images], [note]


def first_named(names: Iterable[str | bytes | None]) -> np.ndarray:
    """For each example, the first row that has its group's name. One with no name stands alone."""
    firsts = dict[str | bytes, int]()
    return np.array([firsts.setdefault(name, row) if name else row for row, name in enumerate(names)])


def joined(families: np.ndarray, names: Sequence[str | None]) -> np.ndarray:
    """For each example, the first row of those that it is tied to, by being a copy or by its group's name."""
    _, firsts, inverse = np.unique(families, return_index=True, return_inverse=True)
    return similarity.connected(firsts[inverse], np.arange(len(families)), first_named(names))


def leaking(ties: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Which held-out examples are tied to a training example."""
    return np.asarray((splits != "train") & np.isin(ties, ties[splits == "train"]))


def conflicting(ties: np.ndarray, labels: Column) -> np.ndarray:
    """Which examples are tied to one with another label."""
    _, inverse, sizes = np.unique(ties, return_inverse=True, return_counts=True)
    found = collections.defaultdict(set)
    for row in np.flatnonzero(sizes[inverse] > 1).tolist():
        found[inverse[row]].add(labels[row])
    return np.isin(inverse, [tie for tie, own in found.items() if len(own) > 1])


def describe_leaks(ties: np.ndarray, splits: np.ndarray, ids: Column) -> list[dict[str, str]]:
    is_leak, trained = leaking(ties, splits), dict[int, str]()
    for row in np.flatnonzero((splits == "train") & np.isin(ties, ties[is_leak])):
        trained[ties[row]] = min(str(ids[row]), trained.get(ties[row], str(ids[row])))
    found = sorted((str(splits[row]), str(ids[row]), trained[ties[row]]) for row in np.flatnonzero(is_leak))
    return [{"split": split, "id": name, "train_id": twin} for split, name, twin in found]


def describe_conflicts(
    ties: np.ndarray, splits: np.ndarray, ids: Column, labels: Column, spell: Callable[[int], str]
) -> list[list[dict[str, str]]]:
    """Each set of copies whose labels differ. `spell` gives a row's label in words."""
    sets = collections.defaultdict(list)
    for row in np.flatnonzero(conflicting(ties, labels)).tolist():
        sets[ties[row]].append((str(ids[row]), str(splits[row]), spell(row)))
    ordered = sorted(map(sorted, sets.values()))
    return [[{"id": name, "split": split, "label": label} for name, split, label in own] for own in ordered]
