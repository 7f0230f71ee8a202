"""Finds pictures that are in train and also in val or test, and pictures that have two labels."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pipeline.dataset import Schema
from pipeline.preparation import facts, similarity
from pipeline.preparation.loading import LoadedChunk, as_pixels

Signatures = dict[str, np.ndarray]


def sign(loaded: LoadedChunk, schema: Schema, *, near: bool) -> Signatures:
    """A digest of each example. Image files may have been saved again, so with `near` each gets a thumbnail too."""
    signatures = {"ids": np.array(loaded.ids, str), "splits": loaded.splits}
    if loaded.label_lists:
        signatures["labels"] = np.array([" ".join(map(str, labels)) for labels in loaded.label_lists])
    elif loaded.labels:
        signatures["labels"] = np.array(loaded.labels, np.int32)
    if loaded.facts is not None:
        signatures["digests"], thumbnails = loaded.facts.table["digest"], loaded.facts.table["thumbnail"]
    else:
        rows = map(b"".join, zip(*loaded.contents.values(), strict=True))
        signatures["digests"] = np.fromiter(map(facts.digest_of, rows), np.uint64, len(loaded.ids))
        name, shape = [*schema.shapes.items()][-1]
        thumbnails = np.array([facts.thumbnail(as_pixels(row, shape)) for row in loaded.contents[name] if near])
    return signatures | ({"thumbnails": thumbnails} if near and loaded.ids else {})


def find_copies(
    read_signatures: Callable[[], Iterable[Signatures]], classes: tuple[str, ...]
) -> tuple[list[dict[str, str]], list[list[dict[str, str]]]]:
    """The leaks, and each set of copies whose labels differ. Neither depends on how the work was divided."""
    columns: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    for chunk in (chunk for chunk in read_signatures() if len(chunk["ids"])):
        for name in {"digests", "thumbnails", "labels"} & chunk.keys():
            columns[name].append(chunk[name].copy())
        columns["is_train"].append(chunk["splits"] == "train")
    if not columns:
        return [], []
    whole = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    groups, thumbnails = similarity.group_identical(whole["digests"], whole.pop("thumbnails", None))
    is_train, nobody = whole["is_train"], int(groups.max()) + 1
    labels = np.unique(whole["labels"], return_inverse=True)[1] if classes else np.zeros(len(groups), int)
    least, most, is_trained = np.full(nobody, len(groups)), np.zeros(nobody, int), np.zeros(nobody, bool)
    np.minimum.at(least, groups, labels)
    np.maximum.at(most, groups, labels)
    is_trained[groups[is_train]] = True

    trained_copy, rivals = np.full(nobody, nobody), np.arange(nobody)
    is_in_conflict = least != most
    for first, second in similarity.near_pairs(thumbnails):
        np.minimum.at(trained_copy, first[is_trained[second]], second[is_trained[second]])
        differ = least[first] != most[second]
        is_in_conflict[first[differ]] = is_in_conflict[second[differ]] = True
        similarity.connect(rivals, first[differ], second[differ])
    trained_copy[is_trained] = np.flatnonzero(is_trained)

    is_leak = ~is_train & (trained_copy[groups] != nobody)
    is_copied = is_train & np.isin(groups, trained_copy[groups[is_leak]])
    train_ids: dict[int, str] = {}
    leaks, conflicts = [], collections.defaultdict(list)
    for row, split, name, label in _rows(read_signatures(), is_leak | is_copied | is_in_conflict[groups]):
        group = groups[row]
        if is_leak[row]:
            leaks.append((split, name, trained_copy[group]))
        if is_copied[row]:
            train_ids[group] = min(name, train_ids.get(group, name))
        if is_in_conflict[group]:
            conflicts[rivals[group]].append((name, split, ", ".join(classes[int(n)] for n in str(label).split())))
    return (
        [{"split": split, "id": name, "train_id": train_ids[group]} for split, name, group in sorted(leaks)],
        [
            [{"id": name, "split": split, "label": label} for name, split, label in copies]
            for copies in sorted(map(sorted, conflicts.values()))
        ],
    )


def _rows(chunks: Iterable[Signatures], is_wanted: np.ndarray) -> Iterator[tuple[int, str, str, Any]]:
    """Names take more room than all else, so they are read again for the few rows that need them."""
    first = 0
    for chunk in chunks if is_wanted.any() else ():
        for row in np.flatnonzero(is_wanted[first : first + len(chunk["ids"])]).tolist():
            label = chunk["labels"][row] if "labels" in chunk else ""
            yield first + row, str(chunk["splits"][row]), str(chunk["ids"][row]), label
        first += len(chunk["ids"])
