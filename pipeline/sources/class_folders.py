"""The layout of one folder per class."""

import collections
import functools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeline.formats import recognition
from pipeline.sources import sides
from pipeline.sources.folders import Folder, children_of, name_parts, shared_depth, some, words
from pipeline.sources.items import Contents, Rejection
from pipeline.sources.labelling import Labelled, add_labelled, id_starts
from pipeline.sources.splits import (
    NO_SPLIT,
    SPLIT_WORDS,
    UNLABELLED,
    Place,
    find_places,
    is_filler,
    split_named,
    splits_among,
)
from pipeline.sources.survey import Finding, Survey

HINT = "Put the images in one folder per class, and pass the folder that holds those."
PLACEHOLDERS = frozenset({"unknown", "none", "all", "no", "label", "labels", "class", "classes", "dummy", "mixed"})


class Sorting(NamedTuple):
    """Where each folder's files belong. The first folder below a split is the class."""

    classed: dict[Folder, Place]
    unlabelled: set[Folder]
    stray: dict[Folder, str]  # With the reason.

    @property
    def classes(self) -> list[str]:
        return sorted({place.below[0] for place in self.classed.values()})


def examine(survey: Survey) -> Finding:
    sorting = sort_folders(survey)
    names = sorting.classes
    if len(names) < 2:
        first = survey.pictures[0].file.name
        return Finding(f"the source has fewer than two class folders; its first image is {first}", HINT)
    if not any(place.split for place in sorting.classed.values()) and not set(names) <= set(survey.data.classes or ()):
        hint = f"{HINT} If these are classes, list them in data.classes."
        splits = splits_among(set(names), survey.data)
        if len(set(splits.values())) > 1 and 2 * len(splits) >= len(names):
            return Finding(f"{some(sorted(splits))} are named for splits, and train has under two class folders", hint)
        if _are_parts(names):
            return Finding(f"{some(names)} are named as parts of a set, not as classes", hint)
    return Finding(f"the folders {some(names)} may be classes", read=functools.partial(_read, survey, sorting))


def sort_folders(survey: Survey) -> Sorting:
    folders = {picture.folder for picture in survey.pictures}
    places = _unwrapped(find_places(folders, survey.data))
    trained = {place.below[0].casefold() for place in places.values() if place.split == "train" and place.below}
    if len({place.below[0] for place in places.values() if place.split == "train" and place.below}) > 1:
        return _splits_first(places, trained)
    unlabelled = {folder for folder in folders if _is_given_as_unlabelled(folder, survey)}
    folders -= unlabelled
    deepest = max(map(len, folders), default=0)
    wrapping = min(shared_depth(f for f in folders if len(f) == deepest), shared_depth(f for f in folders if f))
    classed = {folder: Place((), None, folder[wrapping:]) for folder in folders if len(folder) > wrapping}
    stray = dict.fromkeys(folders - classed.keys(), "not in a class folder")
    if len({places[folder].split for folder in classed}) > 1:
        classed = _splits_inside({folder: places[folder] for folder in classed}, wrapping) or classed
    return Sorting(classed, unlabelled, stray)


def _is_given_as_unlabelled(folder: Folder, survey: Survey) -> bool:
    return any((survey.data.split_folders or {}).get(name) == UNLABELLED for name in folder)


def _unwrapped(places: dict[Folder, Place]) -> dict[Folder, Place]:
    """Drops a folder that only wraps a split's classes, as in train/images/cats."""
    inside = collections.defaultdict(set)
    for place in places.values():
        if place.split and place.below:
            inside[place.split].add(place.below)
    wrapping = shared_depth(inside["train"])
    if not wrapping or len({below[wrapping] for below in inside["train"] if len(below) > wrapping}) < 2:
        return places
    depths = {split: min(wrapping, shared_depth(b[:-1] for b in found)) for split, found in inside.items()}
    return {f: place._replace(below=place.below[depths.get(place.split or "", 0) :]) for f, place in places.items()}


def _splits_first(places: dict[Folder, Place], trained: set[str]) -> Sorting:
    """train/cats, test/cats."""
    sorting = Sorting({}, set(), {})
    for folder, place in places.items():
        if place.split is None:
            sorting.stray[folder] = NO_SPLIT
        elif place.split == UNLABELLED or (place.below and _is_placeholder(place.below[0], trained)):
            sorting.unlabelled.add(folder)
        elif place.below:
            sorting.classed[folder] = place
    labelled_splits = {place.split for place in sorting.classed.values()}
    for folder, place in places.items():
        if place.split and not place.below and place.split in labelled_splits:
            sorting.stray[folder] = "not in a class folder"
        elif place.split and not place.below:
            sorting.unlabelled.add(folder)
    return sorting


def _splits_inside(places: dict[Folder, Place], wrapping: int) -> dict[Folder, Place] | None:
    """cats/train, cats/test; or cats and dogs beside test/cats."""
    outer = {folder[wrapping] for folder, place in places.items() if len(place.above) > wrapping}
    beside = [place for place in places.values() if len(place.above) <= wrapping]
    if len(outer) < 2 or not all(place.below and place.below[0] in outer for place in beside):
        return None
    if not beside and not all(place.split for place in places.values()):
        return None
    if any(place.split == UNLABELLED for place in places.values()):
        return None
    return {folder: Place((), p.split or "train", p.above[wrapping:] + p.below) for folder, p in places.items()}


def _is_placeholder(name: str, trained: set[str]) -> bool:
    """Loaders demand a class folder, so people put unlabelled files in test/unknown or test/images."""
    found = words(name)
    says_nothing = all(word in PLACEHOLDERS or word in SPLIT_WORDS or is_filler(word) for word in found)
    return name.casefold() not in trained and says_nothing and any(map(str.isalpha, found))


def _are_parts(names: list[str]) -> bool:
    """images_001 and images_002, or HAM_part_1 and HAM_part_2."""
    forms = {tuple(word for word in words(name) if not word.isdigit()) for name in names}
    form = next(iter(forms))
    return len(forms) == 1 and bool(form) and is_filler(form[-1]) and form[-1] not in ("stage", "stg", "v")


def _read(survey: Survey, sorting: Sorting) -> Contents:
    _raise_doubts(survey, sorting)
    contents = Contents(
        reading="labels from class folders" + f" and {some(sorted(survey.used))}" * bool(survey.more_labels)
    )
    starts, depths = id_starts(sorting.classed), survey.data.class_depth or (1,)
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    found = []
    for picture in survey.pictures:
        if (place := sorting.classed.get(picture.folder)) and len(place.below) >= max(depths):
            name, label = starts[picture.folder] + picture.stem, "/".join(place.below[depth - 1] for depth in depths)
            found.append(Labelled(name, place.split or "train", picture.file, (label,)))
        elif (label := survey.more_labels.get(picture, "")) and places[picture.folder].split != UNLABELLED:
            found.append(Labelled(picture.id, places[picture.folder].split or "train", picture.file, (label,)))
        elif picture.folder in sorting.unlabelled:
            contents.unlabelled.append(picture.file)
        else:
            contents.rejected.append(
                Rejection(picture.file.name, picture.id, "", sorting.stray.get(picture.folder, "not in a class folder"))
            )
    contents.lost.update(_in_unread_formats(survey, sorting))
    return add_labelled(contents, found, survey)


def _in_unread_formats(survey: Survey, sorting: Sorting) -> Iterator[str]:
    """The class of each file, such as a DICOM, that lies in a class's folder or in one beside them, and has no twin."""
    parents = {folder[: len(folder) - len(place.below)] for folder, place in sorting.classed.items()}
    read = {(*picture.folder, picture.stem) for picture in survey.pictures}
    for file in survey.files:
        kind = recognition.UNREAD_SUFFIXES.get(posixpath.splitext(file.name)[1].lower())
        if kind not in (None, "video", "SVG") and (parts := name_parts(file)) not in read:
            yield from (parts[depth] for depth in range(len(parts) - 1) if parts[:depth] in parents)


def _raise_doubts(survey: Survey, sorting: Sorting) -> None:
    if survey.data.classes or survey.data.layout or survey.data.class_depth:
        return
    names = sorting.classes
    hint = "Name what they are in data.split_folders, or confirm them as classes with data.layout=class_folders."
    odd = [name for name in names if split_named(name) not in (None, "train") and _is_placeholder(name, set())]
    if odd:
        survey.doubt(f"Among the class folders, {some(odd)} may be held-out or unlabelled files. {hint}")
    children = children_of(place.below for place in sorting.classed.values())
    inner = [{own for own in children.get((name,), ()) if not is_filler(own) or own.isdecimal()} for name in names]
    is_split = any(place.split for place in sorting.classed.values())
    is_shared = len(shared := set.intersection(*inner)) > 1 and 2 * len(shared) > max(map(len, inner))
    # Folders that differ only by a number, as video_1 and video_2 do, are parts of their class.
    forms = {re.sub(r"\d+", "0", own) for found in inner for own in found}
    is_nested = all(place.below[1:] for place in sorting.classed.values()) and len(forms) > 1
    if (is_shared and not is_split) or (is_nested and (sum(map(len, inner)) > len(names) or max(map(len, names)) == 1)):
        survey.doubt(
            f"The folders {some(names)} hold {some(sorted(set().union(*inner)))}, so either level may be the "
            "classes. Set data.class_depth to 1 for the outer ones, 2 for the inner, or [1,2] for both. If the outer "
            "ones are splits, name them in data.split_folders."
        )
    stems = collections.defaultdict(set)
    for picture in survey.pictures:
        if place := sorting.classed.get(picture.folder):
            stems[sides.plain_side(place.below[0])].add(picture.stem)
    if stems.keys() == {sides.INPUT, sides.TARGET} and stems[sides.INPUT] == stems[sides.TARGET]:
        survey.doubt(
            f"The folders {some(names)} hold the same names, as the two sides of pairs do. If they are classes, set "
            "data.layout=class_folders."
        )
