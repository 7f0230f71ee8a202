"""Reads a table with a row for each box."""

import collections
import re

import numpy as np

from configs.errors import InputError
from configs.sections.layout import Layout
from pipeline.sources import numbers
from pipeline.sources.annotation_files import SHARES, Annotated, Annotations, Shape, box
from pipeline.sources.box_files import NAMELESS
from pipeline.sources.folders import plain_text, words
from pipeline.sources.image_tables import PictureTable, find_tables
from pipeline.sources.items import Rejection
from pipeline.sources.label_columns import quoted
from pipeline.sources.survey import Survey
from pipeline.sources.tables import Table

# Each title is matched with its words run together, and without a leading `box` or `bbox`.
_LEFT, _TOP = "xmin|minx|x1|xtl|left", "ymin|miny|y1|ytl|top"
_EXTENT = ("w|width", "h|height")
FORMS = (
    ("corners", (_LEFT, _TOP, "xmax|maxx|x2|xbr|right", "ymax|maxy|y2|ybr|bottom")),
    ("corners", ("x0", "y0", "x1", "y1")),
    ("centre", ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", *_EXTENT)),
    ("start", (f"x|x0|{_LEFT}", f"y|y0|{_TOP}", *_EXTENT)),
)
LABELS = ("(class|label|category)name", "label|class|category", "name|object|species|type", "(class|label|category)id")
_SIZE = ("(image|img)(w|width)", "(image|img)(h|height)")


def find(survey: Survey) -> list[Annotations]:
    found = Annotations("a table")
    tables, problems, _ = find_tables(survey, survey.pictures)
    for own in tables:
        if "submission" not in own.name.lower() and (shapes := shapes_in(own.table, survey.data)):
            _add(own, shapes, found, survey.data)
    if problems and not found.images and not survey.used:
        raise InputError(problems[0])
    return [found] * bool(found.images)


def shapes_in(table: Table, data: Layout) -> list[list[Shape]]:
    """Each row's box, or none if its cells are blank. It is empty for a table that has no boxes."""
    form, columns = _columns(table)
    if not columns:
        return []
    places = [f"{table.name}, line {row.line}," for row in table.rows]
    cells = [[row.cells[column] for column in columns] for row in table.rows]
    cells = [own if own[1:] else (re.findall(r"[^\s,;()\[\]]+", own[0]) or [""] * 4) for own in cells]
    for own, place in zip(cells, places, strict=True):
        if len(own) != 4 or any(own) != all(own):
            raise InputError(f"{place} has a box without its four numbers. Complete it, or leave all four blank.")
    flat = numbers.parse([cell for own in cells for cell in own], np.repeat(places, 4).tolist(), data.decimal_mark)
    values = np.array(flat, float).reshape(-1, 4)
    if form == "unknown":  # Widths and heights would not all exceed their boxes' starts.
        form = "start" if (values[:, 2:] < values[:, :2]).any() else "corners"
    if form != "corners":
        values[:, :2] -= values[:, 2:] / 2 * (form == "centre")
        values[:, 2:] += values[:, :2]
    label, ignore = _label_column(table, columns, data), _find(table, "ignore|difficult|iscrowd")
    shapes = []
    for row, corners, place in zip(table.rows, values.tolist(), places, strict=True):
        name = NAMELESS if label is None else re.sub(r"^(\d+)\.0$", r"\1", plain_text(row.cells[label]))
        if not (name or np.isnan(corners[0])):
            raise InputError(f"{place} has a box with no class. Give it one, or remove the row.")
        is_ignored = ignore is not None and row.cells[ignore].lower() in ("1", "1.0", "true", "yes")
        shapes.append([] if np.isnan(corners[0]) else [box(name, *corners)._replace(is_ignored=is_ignored)])
    return shapes


def _add(source: PictureTable, shapes: list[list[Shape]], found: Annotations, data: Layout) -> None:
    table, rows = source.table, collections.defaultdict(list)
    for row, pictures in enumerate(source.found):
        rows[pictures[0] if len(pictures) == 1 else None].append(row)
    for line in (*source.missing, *(table.rows[row] for row in rows.pop(None, ()))):
        name = line.cells[source.file_column]
        found.rejected.append(Rejection(name, name, "", f"{table.name} names it, but no one image has that name"))
    columns = _columns(table)[1]
    sides = [c for own in (*_SIZE, *_EXTENT) if (c := _find(table, own)) is not None and c not in columns][:2]
    is_in_shares = all(max(shape.polygons[0]) <= 1.5 for own in shapes for shape in own)
    # A column is kept, for groups and slices, if it says one thing of each image.
    others = [c for c in source.open_columns if c not in (*columns, *sides, _label_column(table, columns, data))]
    others = [c for c in others if all(len({table.rows[row].cells[c] for row in own}) == 1 for own in rows.values())]
    others += [source.group_column] if source.group_column is not None else []
    for picture, own in rows.items():
        assert picture is not None
        cells = table.rows[own[0]].cells
        stated = [round(float(cells[c])) for c in sides if re.fullmatch(r"\d+(\.0)?", cells[c])]
        size = SHARES if is_in_shares else (stated[0], stated[1]) if len(stated) == 2 and all(stated) else None
        kept, split = tuple((table.header[c], cells[c]) for c in others), source.splits[own[0]]
        found.add(source.file, picture, Annotated([s for row in own for s in shapes[row]], size, False, split, kept))


def _find(table: Table, pattern: str) -> int | None:
    titles = ("".join(words(title)) for title in table.header)
    matches = [(match, n) for n, title in enumerate(titles) if (match := re.fullmatch(f"(b?box)?(?:{pattern})", title))]
    return max(matches, key=lambda own: bool(own[0][1]), default=(None, None))[1]


def _columns(table: Table) -> tuple[str, list[int]]:
    """The form of its boxes, and their four columns, or the one that lists all four numbers."""
    for form, patterns in FORMS:
        if len(found := [own for pattern in patterns if (own := _find(table, pattern)) is not None]) == 4:
            return form, found
    if (listed := _find(table, "b?box|boundingbox")) is not None:
        return "unknown", [listed]
    if len(table.header) in (5, 6) and table.header[1] == "column 2":  # With no titles: file, four numbers, class.
        is_numeric = (numbers.readings(cell) or not cell for row in table.rows for cell in row.cells[1:5])
        return "unknown", [1, 2, 3, 4] * all(is_numeric)
    return "", []


def _label_column(table: Table, columns: list[int], data: Layout) -> int | None:
    if isinstance(data.label_column, str) and "example_id" not in table.header:
        if (column := table.find(data.label_column)) is None:
            raise InputError(f"{table.name} has no column `{data.label_column}`, but {quoted(table.header, 30)}.")
        return column
    found = (own for pattern in (*LABELS, "column6") if (own := _find(table, pattern)) not in (None, *columns))
    return next(found, None)
