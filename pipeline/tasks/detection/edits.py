"""A correction to an image's boxes, as its `label` in corrections.csv: `cat 10 20 110 90; none 200 40 260 80`."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from configs.errors import InputError, suggest
from pipeline.formats import boxes

REMOVE = "none"
SAME_OBJECT = 0.5  # As IoU.
_EDIT = re.compile(r"\s*(.+?)" + r"\s+(\d+(?:\.\d+)?)" * 4 + r"\s*(?:;|$)")

Edits = tuple[tuple[float, ...], ...]  # Each has corners and a class, which is -1 to remove a box.


def spell(edits: Iterable[Sequence[float]], classes: Sequence[str]) -> str:
    return "; ".join(" ".join([(*classes, REMOVE)[int(own[4])], *(f"{n:.0f}" for n in own[:4])]) for own in edits)


def parse(text: str, classes: Sequence[str], file: str) -> Edits:
    numbers, found = {REMOVE: -1} | {name: number for number, name in enumerate(classes)}, _EDIT.findall(text)
    start = f"The correction for {file} is `{text[:80]}`"
    if not found or _EDIT.sub("", text).strip():
        raise InputError(
            f"{start}. Write a class and four corners for each box, as in `{classes[0]} 10 20 110 90; ...`."
        )
    for name in (own[0] for own in found if own[0] not in numbers):
        raise InputError(f"{start}, and {name} is no class. {suggest(name, numbers)}")
    return tuple((*map(float, corners), numbers[name]) for name, *corners in found)


def apply(rows: np.ndarray, edits: Edits, size: Sequence[int], file: str) -> np.ndarray:
    """Each takes the place of the box that it overlaps most, if there is one. So it may repeat what the source says."""
    added = []
    for edit in edits:
        own = boxes.clipped(np.array([[*edit, boxes.REAL]]), size)
        if not boxes.areas(own)[0]:
            raise InputError(f"A correction for {file} has no area in the image. Give x_min, y_min, x_max and y_max.")
        overlaps = boxes.ious(own, rows)[0]
        rows = np.delete(rows, overlaps.argmax(), 0) if overlaps.max(initial=0) >= SAME_OBJECT else rows
        if edit[boxes.CLASS] >= 0:
            added.append(own)
    return np.vstack([rows, *added])
