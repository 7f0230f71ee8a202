"""Tells inputs from targets, and images from masks, by the names of their folders and files."""

import re
from collections.abc import Callable
from typing import NamedTuple

from configs.sections.layout import Layout
from pipeline.sources.folders import Folder, children_of, plain_text, shared_depth, words
from pipeline.sources.items import SPLIT_NAMES
from pipeline.sources.splits import FILLERS, SPLIT_WORDS, split_named

INPUT, TARGET = 0, 1
PLAIN_NAMES = {"a": INPUT, "input": INPUT, "inputs": INPUT, "b": TARGET, "target": TARGET, "targets": TARGET}
PLAIN_NAME = re.compile(f"({'|'.join(SPLIT_NAMES)})?[ _-]?({'|'.join(PLAIN_NAMES)})", re.IGNORECASE)
INPUT_WORDS = frozenset({"image", "images", "img", "imgs", "input", "inputs", "photo", "photos", "stills", "frames"})
MASK_WORDS = frozenset(
    {"mask", "masks", "msk", "label", "labels", "labeled", "gt", "gts", "groundtruth", "truth", "ann", "annot"}
    | {"annotation", "annotations", "seg", "segs", "segmentation", "segmentations", "trimap", "trimaps", "semantic"}
)
# Beside masks of classes, these hold something else: objects' numbers, or a drawing for people to look at.
LESSER_WORDS = frozenset(
    {"object", "instance", "instances", "inst", "panoptic", "color", "colour", "vis", "viz", "visualization"}
    | {"overlay", "overlays"}
)
NEUTRAL_WORDS = INPUT_WORDS | FILLERS | SPLIT_WORDS.keys() | {"left", "8", "bit"}  # Cityscapes has leftImg8bit.
_GLUED = re.compile(f"({'|'.join(SPLIT_NAMES)})?(annot|images|masks|labels)|(jpeg|png)images|segmentationclass")

_SEPARATOR = r"[_\-. ]"
_INPUT_MARKS = "images?|img|input|sat|rgb|photo|original|leftImg8bit|a"
_TARGET_MARKS = (
    r"masks?(?:_\d\d?|_[a-z]+)?|msk|seg|segmentation|labels?|lab|gt|target|annotation|trimap|"
    r"gt(?:Fine|Coarse)(?:_[a-z]+)?|b"
)
INPUT_SUFFIX = re.compile(f"(?:^|{_SEPARATOR})(?:{_INPUT_MARKS})$", re.IGNORECASE)
TARGET_SUFFIX = re.compile(f"(?:^|{_SEPARATOR})(?:{_TARGET_MARKS})$", re.IGNORECASE)
# CamVid's _L and _P mean a mask only inside a folder of masks. Flickr's sizes have such letters too.
FOLDER_TARGET_SUFFIX = re.compile(f"(?:^|{_SEPARATOR})(?:{_TARGET_MARKS}|[lmp])$", re.IGNORECASE)
INPUT_PREFIX = re.compile(rf"^(?:(?:{_INPUT_MARKS}){_SEPARATOR}|(?:image|img|input)(?=\d))", re.IGNORECASE)
TARGET_PREFIX = re.compile(
    rf"^(?:(?:mask|seg|label|gt|target|b){_SEPARATOR}|(?:mask|label|gt|target)(?=\d))", re.IGNORECASE
)


class SidedFolder(NamedTuple):
    side: int | None
    series: Folder  # The folders that tell the side.
    path: Folder  # Without them, but with the split that they name, as trainA does.
    lead: int  # How many folders lie above them.


def plain_side(name: str) -> int | None:
    match = PLAIN_NAME.fullmatch(name)
    return match and PLAIN_NAMES[match[2].lower()]


def worded_side(name: str) -> int | None:
    found = _side_words(name)
    if not MASK_WORDS.isdisjoint(found) or found[-1:] in (["instances"], ["panoptic"]):
        return TARGET
    return INPUT if not INPUT_WORDS.isdisjoint(found) and plain_side(name) is None else plain_side(name)


def is_lesser(names: Folder) -> bool:
    return any(word in LESSER_WORDS for name in names for word in words(name))


def plain_folders(folders: set[Folder]) -> dict[Folder, SidedFolder]:
    """By A and B, or input and target."""
    return _sided(folders, plain_side, keeps_inner=True)


def worded_folders(folders: set[Folder], data: Layout) -> dict[Folder, SidedFolder]:
    """By any name that we know, or that the config gives."""
    sided = _sided(folders, worded_side, keeps_inner=False)
    for side, given in ((INPUT, data.input_folder), (TARGET, data.target_folder)):
        if given:
            wanted = tuple(plain_text(given).casefold().strip("/").split("/"))
            found = {folder: _given(folder, wanted, side) for folder in folders}
            for folder, old in sided.items():
                unsided = SidedFolder(None, (), folder, len(folder))
                sided[folder] = found[folder] or (unsided if old.side == side else old)
    return sided


def _side_words(name: str) -> list[str]:
    glued = _GLUED.fullmatch(name.lower())
    return [glued[1] or "", glued[2] or ("images" if glued[3] else "seg")] if glued else words(name)


def _split_in(name: str) -> Folder:
    plain = PLAIN_NAME.fullmatch(name)
    split = SPLIT_NAMES.get((plain[1] or "").lower()) if plain else split_named("_".join(_side_words(name)))
    return (split,) if split else ()


def _given(folder: Folder, wanted: Folder, side: int) -> SidedFolder | None:
    """`blur` also names train_blur and val_blur."""
    for start in range(len(folder) - len(wanted), -1, -1):
        names = folder[start : start + len(wanted)]
        bare = [word for word in _side_words(names[0]) if word and word not in SPLIT_WORDS]
        if tuple(map(str.casefold, names)) == wanted or (len(wanted) == 1 and bare == words(wanted[0])):
            splits = tuple(split for name in names for split in _split_in(name))
            return SidedFolder(side, names, folder[:start] + splits + folder[start + len(names) :], start)
    return None


def _sided(
    folders: set[Folder], side_of: Callable[[str], int | None], *, keeps_inner: bool
) -> dict[Folder, SidedFolder]:
    children, wrapping = children_of(folders), shared_depth(folders)
    sides = {name: side_of(name) for names in children.values() for name in names}
    among = {parent: {sides[name] for name in names} for parent, names in children.items()}
    sided = {}
    for folder in folders:
        marked = [depth for depth in range(wrapping, len(folder)) if sides[folder[depth]] is not None]
        if not marked:
            sided[folder] = SidedFolder(None, (), folder, len(folder))
            continue
        # In masks/images/1.png, the folder that has the other side for a neighbour decides.
        opposed = [depth for depth in marked if {INPUT, TARGET} <= among[folder[:depth]]]
        deciding = (opposed or [d for d in reversed(marked) if len(children[folder[:d]]) > 1] or marked)[0]
        marked = [depth for depth in marked if depth <= deciding or not keeps_inner]
        path = tuple(part for d, name in enumerate(folder) for part in (_split_in(name) if d in marked else (name,)))
        sided[folder] = SidedFolder(sides[folder[deciding]], tuple(folder[d] for d in marked), path, marked[0])
    return sided
