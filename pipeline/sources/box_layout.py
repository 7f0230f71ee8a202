"""The layout of images with boxes, in any of the formats that are read."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from configs.errors import InputError
from pipeline.formats import boxes
from pipeline.sources import accounting, annotation_files, box_files, box_tables, labelling
from pipeline.sources.annotation_files import Annotated, Annotations, Shape
from pipeline.sources.folders import some
from pipeline.sources.items import Contents, FileExample, Marks
from pipeline.sources.splits import UNLABELLED, find_places
from pipeline.sources.survey import Finding, Survey

HINT = "Give them as Pascal VOC, COCO, YOLO, LabelMe, CVAT or Label Studio files, or in a CSV with a row for each box."
LISTING_FORMATS = ("COCO", "CVAT", "Label Studio")  # They also name the images that show nothing.
MOST_BOXES = 3200


def examine(survey: Survey) -> Finding:
    found = [*annotation_files.find(survey), *box_files.find(survey)]
    found += box_tables.find(dataclasses.replace(survey, used=survey.used | {n for own in found for n in own.files}))
    if not found:
        return Finding("no file has boxes", HINT)
    first, *others = sorted(found, key=lambda own: -len(own.images))
    if others:
        flag = accounting.excluding([name for own in others for name in own.files], survey)
        raise InputError(f"There are boxes as {some(own.format for own in found)}. To read {first.format}, add {flag}")
    seen = f"boxes from {first.format} in {some(first.files, 2)}"
    # Outlines are masks, unless a detector is asked for. A table of boxes would also do for a classifier.
    rank = -1 if first.has_outlines else int(first.format == "a table")
    return Finding(seen, read=functools.partial(_read, first, seen, survey), rank=rank)


def add(
    contents: Contents, marked: Sequence[tuple[FileExample, Annotated]], survey: Survey, ids: Mapping[str, int] = {}
) -> None:
    """Sets the examples, with their boxes, and the classes. `ids` are the source's own for those."""
    kept = [[shape for shape in own.shapes if shape.has_area] for _, own in marked]
    if flat := sum(len(own.shapes) for _, own in marked) - sum(map(len, kept)):
        contents.notes.append(f"{flat:,} shapes, such as points and lines, have no box, and were passed over.")
    named = [
        labelling.Labelled(example.id, example.split, example.files[0], tuple(shape.label for shape in shapes))
        for (example, _), shapes in zip(marked, kept, strict=True)
    ]
    places, contents.truth = labelling.number_classes(contents, named, survey), "boxes"
    if marked and not places:
        raise InputError(f"No image has a box. {HINT}")
    numbers = {places[name]: number for name, number in ids.items() if name in places and isinstance(number, int)}
    if len(numbers) == len(contents.classes):
        contents.class_ids = tuple(numbers[place] for place in range(len(numbers)))
    for (example, own), shapes in zip(marked, kept, strict=True):
        if len(shapes) > MOST_BOXES:
            name = example.files[0].name
            raise InputError(
                f"{name} has {len(shapes):,} boxes, and the limit is {MOST_BOXES:,}. Cut the image in parts."
            )
        rows = tuple((*_bounds(s), places[s.label], boxes.IGNORED if s.is_ignored else boxes.REAL) for s in shapes)
        labels = tuple(sorted({places[shape.label] for shape in shapes if not shape.is_ignored}))
        contents.examples.append(example._replace(labels=labels, marks=Marks(rows, own.size, own.is_upright)))


def _read(found: Annotations, reading: str, survey: Survey) -> Contents:
    contents, marked, unnamed = Contents(reading=reading, rejected=sorted(set(found.rejected))), [], 0
    survey.used.update(found.files)
    places, choice = (
        find_places((picture.folder for picture in survey.pictures), survey.data),
        survey.data.missing_boxes,
    )
    starts = labelling.id_starts(places)
    # A folder in which nothing is marked, such as test/, has not been labelled.
    known = {picture.folder for picture, own in found.images.items() if own.shapes}
    is_background = choice == "background" or (choice is None and found.format not in LISTING_FORMATS)
    for picture in survey.pictures:
        own = found.images.get(picture)
        split = (own and own.split) or places[picture.folder].split or "train"
        is_labelled = picture.folder in known or (split != "test" and (own or choice == "background"))
        if split == UNLABELLED or not (is_labelled and (own or is_background)):
            contents.unlabelled.append(picture.file)
        else:
            unnamed += own is None
            example = FileExample(starts[picture.folder] + picture.stem, split, (picture.file,))
            marked.append((example._replace(columns=own.columns if own else ()), own or Annotated([])))
    if 2 * unnamed > len(marked) and choice is None and found.format != "YOLO":
        survey.doubt(
            f"Only {len(marked) - unnamed:,} of {len(marked):,} images are annotated. If the others show nothing to "
            "find, add --set=data.missing_boxes=background. If nobody has marked them yet, set it to skip."
        )
    add(contents, marked, survey, found.classes)
    if empty := sum(not own.shapes for _, own in marked):
        contents.reading += f"; {empty:,} images with no box are background"
    labelling.add_examples(contents, contents.examples)
    return contents


def _bounds(shape: Shape) -> tuple[float, ...]:
    points = shape.bounds or [value for polygon in shape.polygons for value in polygon]
    if not points and shape.runs:
        from pycocotools import mask

        runs = (
            shape.runs if isinstance(shape.runs["counts"], str) else mask.frPyObjects(shape.runs, *shape.runs["size"])
        )
        left, top, width, height = mask.toBbox(runs).tolist()
        points = [left, top, left + width, top + height]
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
