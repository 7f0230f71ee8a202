"""The layout of masks that are given as polygons or run lengths."""

import functools
from typing import Any

import numpy as np

from configs.errors import InputError
from pipeline.formats import masks
from pipeline.formats.recognition import UnreadableImageError
from pipeline.sources import annotation_files, drawn_masks
from pipeline.sources.annotation_files import SHARES, Annotated, Annotations
from pipeline.sources.folders import natural_order, some
from pipeline.sources.items import Contents, FileExample, SourceFile
from pipeline.sources.labelling import id_starts, in_order
from pipeline.sources.splits import UNLABELLED, find_places
from pipeline.sources.survey import Finding, Survey

HINT = "Put a COCO file beside the images, or a LabelMe or YOLO file for each."


def examine(survey: Survey) -> Finding:
    found = annotation_files.find(survey)
    drawn = [own for own in found if own.has_outlines]
    if len(drawn) > 1:
        raise InputError(
            f"{some(own.files[-1] for own in drawn)} are in different formats. Keep one with data.exclude."
        )
    if not drawn:
        return Finding(
            f"{found[0].files[-1]} has boxes, but no outlines" if found else "no file outlines the images", HINT
        )
    seen = f"{drawn[0].format}'s outlines in {some(drawn[0].files, 2)}"
    return Finding(seen, read=functools.partial(_read, drawn[0], f"masks drawn from {seen}", survey))


def _read(found: Annotations, reading: str, survey: Survey) -> Contents:
    contents, drawings, unmasked = Contents(reading=reading, rejected=found.rejected), [], []
    survey.used.update(found.files)
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    starts = id_starts({picture.folder: places[picture.folder] for picture, own in found.images.items() if own.shapes})
    # LabelMe's rectangles are drawn on purpose. Elsewhere a box stands for an object whose outline nobody knows.
    hides_boxes = found.format != "LabelMe"
    for picture in survey.pictures:
        own = found.images.get(picture, Annotated([], SHARES) if found.format == "YOLO" else None)
        split = (own and own.split) or places[picture.folder].split or "train"
        is_known = picture.folder in starts or (picture in found.images and split == "train")
        name = starts.get(picture.folder, "/".join((*picture.folder, ""))) + picture.stem
        if split == UNLABELLED or not is_known:
            contents.unlabelled.append(picture.file)
        elif own is None:
            unmasked.append(FileExample(name, split, (picture.file,)))
        else:
            draw = functools.partial(_draw, picture.file, own, hides_boxes, survey)
            drawings.append(drawn_masks.Drawing(FileExample(name, split, (picture.file,)), draw))
    shapes = [shape for own in found.images.values() for shape in own.shapes]
    labels = {shape.label for shape in shapes if shape.has_area and not (shape.is_box and hides_boxes)}
    classes = [name for name in (*found.classes, *sorted(labels, key=natural_order)) if name in labels]
    drawn_masks.add(contents, drawings, classes, survey)
    drawn_masks.add_unmasked(contents, unmasked, f"{found.format}'s files do not name it", survey)
    if boxes := hides_boxes * sum(shape.is_box for shape in shapes):
        contents.notes.append(f"{boxes:,} objects have a box but no outline, so the pixels in those boxes are ignored.")
    if flat := sum(not shape.has_area for shape in shapes):
        contents.notes.append(f"{flat:,} shapes, such as points and lines, are no outlines, and were passed over.")
    contents.examples = in_order(contents.examples)
    return contents


def _draw(image: SourceFile, annotated: Annotated, hides_boxes: bool, survey: Survey, numbers: dict[str, int]) -> bytes:
    from pycocotools import mask as runs

    is_in_shares = annotated.size == SHARES
    whole = drawn_masks.canvas(image, None if is_in_shares else annotated.size, survey)
    (height, width), regions = whole.shape, list[tuple[int, Any]]()
    for shape in (own for own in annotated.shapes if own.has_area):
        number = numbers[masks.NO_CLASS if shape.is_box and hides_boxes else shape.label]
        if shape.runs:
            counts = shape.runs["counts"]
            is_whole = isinstance(counts, str) or (sum(counts) == whole.size and min(counts) >= 0)
            if not is_whole or list(shape.runs["size"]) != [height, width]:
                raise UnreadableImageError(f"the run lengths of `{shape.label}` are not for {width}x{height} pixels")
            regions.append(
                (number, shape.runs if isinstance(counts, str) else runs.frPyObjects(shape.runs, height, width))
            )
        else:
            points = (np.reshape(own, (-1, 2)) * ((width, height) if is_in_shares else 1) for own in shape.polygons)
            # The library's memory grows with a polygon's length.
            near = [
                own.clip(-max(whole.shape), 2 * max(whole.shape)).ravel().tolist() for own in points if len(own) > 2
            ]
            regions.append((number, runs.merge(runs.frPyObjects(near, height, width))))
    try:  # Where shapes overlap, the smaller shows.
        for number, region in sorted(regions, key=lambda own: (own[0] != masks.IGNORED, -int(runs.area(own[1])))):
            whole[runs.decode(region) > 0] = number
    except ValueError as error:
        raise UnreadableImageError(str(error)) from None
    return masks.encode(whole, is_upright=annotated.is_upright)
