"""Finds the folders that are splits, among those that only sound like one."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from configs.sections.layout import Layout
from pipeline.sources.folders import Folder, children_of, shared_depth, words
from pipeline.sources.items import SPLIT_NAMES

UNLABELLED = "unlabelled"
NO_SPLIT = "not in a train, val or test folder (data.split_folders can name others)"
SPLIT_WORDS = (
    SPLIT_NAMES
    | dict.fromkeys(("trainval", "trainset", "traindata", "trainingset", "trainingdata"), "train")
    | dict.fromkeys(("dev", "eval", "evaluation", "validate", "valset", "validset", "validationset"), "val")
    | dict.fromkeys(("holdout", "testset", "testdata"), "test")
    | dict.fromkeys(("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"), UNLABELLED)
)
# Words that say nothing about what an image shows.
FILLERS = frozenset(
    {"set", "sets", "data", "dataset", "split", "dir", "folder", "files", "image", "images", "img", "imgs", "photos"}
    | {"pictures", "jpg", "jpeg", "png", "tif", "v", "stage", "stg", "part", "batch", "fold", "public", "single"}
)


class Place(NamedTuple):
    above: Folder
    split: str | None
    below: Folder


def is_filler(name: str) -> bool:
    return all(word in FILLERS or word.isdigit() for word in words(name))


def split_named(name: str) -> str | None:
    """The one split that a name mentions, as trainLabels.csv does."""
    named = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


def find_places(folders: Iterable[Folder], data: Layout) -> dict[Folder, Place]:
    """Parts each folder's path at its split."""
    folders = set(folders)
    marks = {parent: splits_among(names, data) for parent, names in children_of(folders).items()}
    # A wrapping folder called test is no split, if the real ones lie inside it.
    wrapping = shared_depth(folders)
    has_inner = any(len(parent) >= wrapping and len(set(found.values())) > 1 for parent, found in marks.items())
    return {folder: _place(folder, marks, wrapping if has_inner else 0) for folder in folders}


def splits_among(names: set[str], data: Layout) -> dict[str, str]:
    """Which of these neighbouring folders are splits."""
    if names <= set(data.classes or ()):
        return {}
    given = data.split_folders or {}
    sure: dict[str, str] = {name: given[name] for name in names if name in given}
    for name in names - sure.keys():
        if split := SPLIT_NAMES.get(name.lower().rstrip(" _-")):
            sure[name] = split
    # seg_train beside seg_test is a split, as is training_set beside test_set; train_station beside test_tube is not.
    alike: dict[Folder, dict[str, str]] = collections.defaultdict(dict)
    for name in names - sure.keys():
        if (split := split_named(name)) and split not in sure.values():
            rest = tuple(word for word in words(name) if word not in SPLIT_WORDS and not is_filler(word))
            alike[rest][name] = split
    likely = dict(alike.pop((), {}))
    for found in alike.values():
        likely |= found if len(set(found.values())) > 1 else {}
    splits = {*sure.values(), *likely.values()}
    return sure | likely if len(splits) > 1 and "train" in splits else sure


def _place(folder: Folder, marks: dict[Folder, dict[str, str]], first: int) -> Place:
    for depth in range(first, len(folder)):
        found = marks[folder[:depth]]
        if split := found.get(folder[depth]):
            end = depth + 1
            # Unpacking doubles folders, as in seg_train/seg_train/forest. But train/train/1.jpg shows a train.
            while end < len(folder) - 1 and (inner := marks[folder[:end]].get(folder[end])):
                split, end = inner, end + 1
            end += end < len(folder) - 1 and folder[end] == folder[end - 1]
            # test1 and test2 may both hold a 1.jpg.
            is_shared = folder[depth].lower() not in SPLIT_NAMES and list(found.values()).count(split) > 1
            return Place(folder[: depth + is_shared], split, folder[end:])
    return Place(folder, None, ())
