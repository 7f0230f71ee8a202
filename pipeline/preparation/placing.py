"""Puts a source's boxes in the pixels of their upright images, once those have been decoded."""

import collections

import numpy as np

from configs.errors import InputError
from configs.schema import Data
from pipeline.files import content_cache
from pipeline.formats import boxes
from pipeline.preparation.loading import Loaded
from pipeline.sources.annotation_files import SHARES
from pipeline.sources.folders import some
from pipeline.sources.items import Marks, Rejection
from pipeline.tasks.detection import edits

SLACK = 1.02
MOST_EMPTY_SHARE = 0.2


def place(loaded: Loaded, data: Data) -> tuple[Loaded, list[str]]:
    """Also returns warnings."""
    examples, kept, rejected, noted = [], [], [*loaded.rejected], collections.defaultdict[str, list[str]](list)
    total = sum(len(own.marks.rows) for own in loaded.examples if own.marks)
    for row, (example, facts) in enumerate(zip(loaded.examples, loaded.extras(), strict=True)):
        marks, name, size = example.marks or Marks(), example.files[0].name, tuple(facts["size"])
        if (rows := _upright(marks, size, facts["orientation"], name, data.box_frame)) is None:
            reason = "its boxes are for {}x{} pixels, and it has {}x{}".format(*marks.size or (), *size[::-1])
            rejected.append(Rejection(name, example.id, example.split, reason))
            continue
        rows = boxes.clipped(rows, size).round(3)
        real = rows[boxes.areas(rows) > 0]
        distinct = real[np.sort(np.unique(real, axis=0, return_index=True)[1])]
        noted["have no area, or lie outside their images"] += [name] * (len(rows) - len(real))
        noted["repeat another box"] += [name] * (len(real) - len(distinct))
        rows = edits.apply(distinct, marks.edits, size, name)
        labels = tuple(sorted({int(own[boxes.CLASS]) for own in rows if own[boxes.STATE] == boxes.REAL}))
        examples.append(example._replace(marks=Marks(tuple(map(tuple, rows.tolist()))), labels=labels))
        kept.append(row)
    notes = [f"{len(own):,} boxes {why}, and were left out: in {some(own)}." for why, own in noted.items() if own]
    if len(next(iter(noted.values()), ())) > max(5, MOST_EMPTY_SHARE * total) and data.strict:
        raise InputError(f"{notes[0]} Check their units and their order: YOLO counts in shares of the image's sides.")
    return loaded._replace(examples=examples, table=content_cache.take(loaded.table, kept), rejected=rejected), notes


def _upright(marks: Marks, size: tuple[int, ...], orientation: int, name: str, frame: str | None) -> np.ndarray | None:
    """None if the size that was stated cannot be this image's."""
    rows, stored = np.array(marks.rows, float).reshape(-1, 6), size[::-1] if orientation > 4 else size
    if not len(rows):
        return rows
    stated = marks.size and marks.size[::-1]
    fitting = {own for own, sides in (("upright", size), ("stored", stored)) if stated and _has_shape(stated, sides)}
    if len(fitting) == 1 and marks.size != SHARES:
        (frame,) = fitting
    if frame is None and orientation != 1 and not marks.is_upright:
        raise InputError(
            f"{name} has an EXIF orientation, and nothing tells whether its boxes follow it. If they follow the stored "
            "pixels, as with Pillow or older labelImg, add --set=data.box_frame=stored. If they follow the image as a "
            "viewer shows it, set it to upright. Then look at the preview."
        )
    own, reach = stored if frame == "stored" else size, rows[:, 2:4].max(axis=0)[::-1] / SLACK
    # The image may have been resized since. But a stated size is wrong if the boxes overrun it, and not the image.
    if stated and (marks.size == SHARES or (reach <= stated).all() or (reach > own).any()):
        if not (fitting or marks.size == SHARES):
            return None
        rows = boxes.scaled(rows, stated, own)
    return boxes.upright(rows, stored, orientation) if frame == "stored" else rows


def _has_shape(some_sides: tuple[int, ...], others: tuple[int, ...]) -> bool:
    return 1 / SLACK < some_sides[0] * others[1] / (some_sides[1] * others[0]) < SLACK
