"""Turns files with named labels into numbered examples, whichever layout found them."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources import numbers
from pipeline.sources.folders import Folder, natural_order, plain_text, shared_depth, some
from pipeline.sources.items import Contents, FileExample, Rejection, SourceFile
from pipeline.sources.label_columns import as_numbers
from pipeline.sources.splits import Place
from pipeline.sources.survey import Survey


class Labelled(NamedTuple):
    id: str
    split: str
    file: SourceFile
    names: tuple[str, ...]
    columns: tuple[tuple[str, str], ...] = ()


def id_starts(places: Mapping[Folder, Place]) -> dict[Folder, str]:
    """What precedes a file's own name in its id: its folders, without the wrapping ones and the split."""
    wrapping = shared_depth(place.above for place in places.values())
    return {folder: "".join(f"{name}/" for name in p.above[wrapping:] + p.below) for folder, p in places.items()}


def in_order(examples: Iterable[FileExample]) -> list[FileExample]:
    return sorted(examples, key=lambda e: (natural_order(name := e.id.casefold()), e.split, name, e.id))


def add_examples(contents: Contents, examples: list[FileExample]) -> None:
    """Adds examples of one file each, but none whose name is not its own."""
    files = collections.defaultdict(list)
    for example in examples:
        files[example.split, example.id].append(example.files[0])
    for (split, name), alike in files.items():
        if len(alike) > 1:
            reason = f"several files have this name: {some(file.name for file in alike)}"
            contents.rejected += [Rejection(file.name, name, split, reason) for file in alike]
    lost = (example for example in examples if len(files[example.split, example.id]) > 1)
    contents.lost.update(contents.classes[label] for example in lost for label in example.classes)
    contents.examples = in_order(example for example in examples if len(files[example.split, example.id]) == 1)


def add_labelled(contents: Contents, found: list[Labelled], survey: Survey, known: Collection[str] = ()) -> Contents:
    add_examples(contents, numbered(contents, found, survey, known))
    return contents


def numbered(
    contents: Contents, found: list[Labelled], survey: Survey, known: Collection[str] = ()
) -> list[FileExample]:
    """Also sets the classes. `known` are those that the source declares, with or without examples."""
    if survey.task.truth == "value":
        contents.classes, contents.truth = tuple(known), "value"
        values = (numbers.from_text(item.names[0], contents.classes, item.file.name) for item in found)
        pairs = zip(found, values, strict=True)
        return [FileExample(i.id, i.split, (i.file,), columns=i.columns, value=own) for i, own in pairs]
    places = number_classes(contents, found, survey, known)
    if len(contents.classes) < 2 - survey.task.learns_first_class:
        raise InputError(
            f"The source has fewer than two classes ({some(contents.classes) or 'none'}) with {contents.reading}. "
            "Add examples of another class, or give the labels another way."
        )
    labels = {given: tuple(sorted({places[name] for name in given})) for given in {i.names for i in found}}
    several = any(len(own) != 1 for own in labels.values())
    contents.truth = "labels" if several else "label"
    if several:
        return [FileExample(i.id, i.split, (i.file,), labels=labels[i.names], columns=i.columns) for i in found]
    return [FileExample(i.id, i.split, (i.file,), labels[i.names][0], columns=i.columns) for i in found]


def number_classes(
    contents: Contents, found: list[Labelled], survey: Survey, known: Collection[str] = ()
) -> dict[str, int]:
    """Sets the classes, and returns the number for each name that was found."""
    names = {*known, *(name for item in found for name in item.names)}
    spelling = _spelling(names, {*known, *(name for item in found if item.split == "train" for name in item.names)})
    contents.classes, places = _number(set(spelling.values()), survey)
    return {name: places[own] for name, own in spelling.items()}


def without_placeholders(found: list[Labelled], contents: Contents, survey: Survey) -> list[Labelled]:
    """A test split that shares no label with train holds stand-ins, such as -1, and is unlabelled."""
    trained = {name.casefold() for item in found if item.split == "train" for name in item.names}
    tested = {name.casefold() for item in found if item.split == "test" for name in item.names}
    is_real = survey.task.learns_first_class or (survey.task.truth == "value" and len(tested) > 1)
    if not trained or trained & tested or is_real:
        return found
    if tested:
        contents.notes.append(f"No label in test ({some(sorted(tested))}) is in train, so test counts as unlabelled.")
    contents.unlabelled += [item.file for item in found if item.split == "test"]
    return [item for item in found if item.split != "test"]


def _spelling(names: set[str], trained: set[str]) -> dict[str, str]:
    """val's `cat` is train's `Cat`, unless letter case tells train's own classes apart."""
    by_case = collections.defaultdict(list)
    for name in trained:
        by_case[name.casefold()].append(name)
    return {name: alike[0] if len(alike := by_case[name.casefold()]) == 1 else name for name in names}


def _number(names: set[str], survey: Survey) -> tuple[tuple[str, ...], dict[str, int]]:
    classes = tuple(sorted(names))
    if survey.data.classes:
        listed = tuple(map(plain_text, survey.data.classes))
        places = {name: number for number, name in enumerate(listed)}
        if names.isdisjoint(listed):  # Labels that are numbers take the list's names.
            places = {str(number): number for number in range(len(listed))}
        if missing := [name for name in classes if name not in places]:
            raise InputError(f"data.classes does not list {some(missing)}. List every class, or remove their files.")
        return listed, places
    if values := as_numbers(re.sub(r"^0+(?=\d)", "", name) for name in classes):
        classes = tuple(name for _, name in sorted(zip(values, classes, strict=True)))
    cores = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".").removesuffix(".0") for name in classes}
    counts = collections.Counter(cores.values())
    if alike := [name for name in classes if counts[cores[name]] > 1]:
        survey.doubt(
            f"The classes {some(alike)} differ only in letter case or spelling. If they are one, spell it one way; "
            "if not, list every class in data.classes."
        )
    return classes, {name: number for number, name in enumerate(classes)}
