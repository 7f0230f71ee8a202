"""How release 0.1 read a folder of images. It must not change: `revision` compares today's reading with it."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources.folders import name_parts, natural_order, shared_depth
from pipeline.sources.items import SPLIT_NAMES, Contents, FileExample, Rejection, SourceFile

SIDE_NAMES = {"a": 0, "input": 0, "inputs": 0, "b": 1, "target": 1, "targets": 1}
_MARKER = re.compile(f"({'|'.join(SPLIT_NAMES)})?[ _-]?({'|'.join(SIDE_NAMES)})?")


class _Placed(NamedTuple):
    file: SourceFile
    above: tuple[str, ...]  # Folders above the split or side folder.
    split: str | None
    side: int | None
    below: tuple[str, ...]  # Folders below it, then the name without its extension.


def read_pairs(files: list[SourceFile]) -> Contents:
    contents = Contents()
    placed = [_place(file, with_sides=True) for file in files]
    sides = {item.side for item in placed} - {None}
    if len(sides) == 1 and not any(item.side is None for item in placed):
        raise InputError(
            f"{files[0].name} is one half of a pair, but there is no folder for the other half. Pass the folder "
            "that holds both A and B (or input and target), or rename this one if its files are side by side."
        )
    if len(sides) == 2:
        placed = _keep(placed, [item.side is not None for item in placed], "an A or B folder", contents)
    else:
        placed = [_place(file, with_sides=False) for file in files]
    if any(item.split for item in placed):
        placed = _keep(placed, [item.split is not None for item in placed], "a train, val or test folder", contents)
    for name, group in _by_name(placed, len(sides) == 2):
        _add(contents, name, group, expected=2 if len(sides) == 2 else 1)
    return contents


def read_classes(files: list[SourceFile]) -> Contents:
    contents = Contents()
    placed = [_place(file, with_sides=False) for file in files]
    # A folder called "train" with no class folders inside is a class of vehicle, not a split.
    if len({item.below[0] for item in placed if item.split == "train" and len(item.below) > 1}) > 1:
        placed = _keep(placed, [item.split is not None for item in placed], "a train, val or test folder", contents)
    else:
        parts = [name_parts(file) for file in files]
        deepest = max(map(len, parts))
        wrapping = shared_depth(path[:-1] for path in parts if len(path) == deepest)
        wrapping = min(wrapping, shared_depth(path[:-1] for path in parts if len(path) > 1))
        placed = [_Placed(file, (), None, None, path[wrapping:]) for file, path in zip(files, parts, strict=True)]
    placed = _keep(placed, [len(item.below) > 1 for item in placed], "a class folder", contents)
    contents.classes = tuple(sorted({item.below[0] for item in placed}))
    if len(contents.classes) < 2:
        raise InputError(
            f"The source has fewer than two class folders; its first image is {files[0].name}. "
            "Put the images in one folder per class, and pass the folder that holds those."
        )
    labels = {name: label for label, name in enumerate(contents.classes)}
    for name, group in _by_name(placed, two_sided=False):
        _add(contents, name, group, expected=1, label=labels[group[0].below[0]])
    return contents


def _place(file: SourceFile, *, with_sides: bool) -> _Placed:
    """Finds the first run of split and side folders, in any order. Within a run, the innermost counts."""
    parts = name_parts(file)
    split = side = start = None
    end = 0
    for index, folder in enumerate(parts[:-1]):
        match = _MARKER.fullmatch(folder.lower())
        is_marker = match is not None and any(match.groups()) and (with_sides or not match[2])
        # Without sides, train/train/1.jpg is a class inside a split.
        is_class = not with_sides and split is not None and index == len(parts) - 2
        if match and is_marker and not is_class:
            start, end = index if start is None else start, index + 1
            split, side = SPLIT_NAMES.get(match[1], split), SIDE_NAMES.get(match[2], side)
        elif start is not None and (side is not None or not with_sides):
            break
    if start is None:
        return _Placed(file, parts[:-1], None, None, parts[-1:])
    between = tuple(folder for folder in parts[start:end] if not _MARKER.fullmatch(folder.lower()))
    return _Placed(file, parts[:start], split, side, between + parts[end:])


def _keep(placed: list[_Placed], wanted: list[bool], place: str, contents: Contents) -> list[_Placed]:
    for item, is_wanted in zip(placed, wanted, strict=True):
        if not is_wanted:
            name = "/".join(name_parts(item.file))
            contents.rejected.append(Rejection(item.file.name, name, "", f"not in {place}"))
    return [item for item, is_wanted in zip(placed, wanted, strict=True) if is_wanted]


def _by_name(placed: list[_Placed], two_sided: bool) -> Iterator[tuple[str, list[_Placed]]]:
    """Groups the files of each example, in natural order: 2 before 10."""
    wrapping = shared_depth(item.above for item in placed)
    groups = collections.defaultdict(list)
    for item in placed:
        name = "/".join(item.above[wrapping:] + item.below)
        groups[item.split or "train", name.casefold()].append((name, item))
    for key in sorted(groups, key=lambda key: (natural_order(key[1]), key)):
        group = sorted(groups[key], key=lambda named: (named[1].side or 0, named[0]))
        # IMG_1 pairs with img_1, unless letter case is all that tells several files apart.
        if two_sided and [item.side for _, item in group] == [0, 1]:
            yield group[0][0], [item for _, item in group]
        else:
            for exact in sorted({name for name, _ in group}):
                yield exact, [item for name, item in group if name == exact]


def _add(contents: Contents, name: str, group: list[_Placed], *, expected: int, label: int | None = None) -> None:
    split = group[0].split or "train"
    files = tuple(item.file for item in group)
    if len({item.side for item in group}) < len(group):
        reason = f"several files have this name: {', '.join(file.name for file in files)}"
    elif len(group) < expected:
        reason = "it has no partner of the same name in the other folder"
    else:
        contents.examples.append(FileExample(name, split, files, label))
        return
    contents.rejected.extend(Rejection(file.name, name, split, reason) for file in files)
