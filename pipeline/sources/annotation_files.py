"""Reads the shapes that COCO, LabelMe and YOLO files draw on images."""

import collections
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAMLError

from configs.errors import InputError
from configs.yaml_reader import parse_yaml
from pipeline.sources import accounting
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import Picture, as_pictures, name_parts, plain_text
from pipeline.sources.items import Rejection, SourceFile
from pipeline.sources.splits import split_named
from pipeline.sources.survey import Survey
from pipeline.sources.table_formats import parse_json

CIRCLE_CORNERS = 64
_YOLO_ROWS = re.compile(r"\s*\d+(\.0*)?([ \t]+[-\d.e+]+){4}")


class Shape(NamedTuple):
    label: str
    polygons: list[list[float]]  # Each is x, y, x, y and so on.
    runs: dict[str, Any] | None = None  # COCO's run lengths, in their place.
    is_box: bool = False  # Only its bounds are known.


class Annotated(NamedTuple):
    shapes: list[Shape]
    size: tuple[int, int] | None = None  # The width and height that the file states. Without it, shapes are in shares.
    is_upright: bool = True  # Otherwise only the size tells whether they follow the image's EXIF orientation.
    split: str | None = None


class Annotations(NamedTuple):
    format: str
    images: dict[Picture, Annotated]
    files: list[str]
    classes: list[str]  # In the order in which they are declared, if they are.
    rejected: list[Rejection]


def find(survey: Survey) -> list[Annotations]:
    """One for each format that the source has."""
    found = {name: Annotations(name, {}, [], [], []) for name in ("COCO", "LabelMe", "YOLO")}
    by_stem, encoding = collections.defaultdict(list), survey.data.text_encoding
    for image in survey.pictures:
        by_stem[image.stem].append(image)
    files = [file for file in accounting.candidates(survey) if file.name.lower().endswith((".json", ".txt"))]
    index, names = PictureIndex(survey.pictures if files else [], survey.data), None
    for file in files:
        head, (*folder, stem) = file.head(encoding), name_parts(file)
        # Of images with one name, as in train/ and val/, the nearest.
        picture = max(by_stem.get(stem, ()), key=lambda own: len({*own.folder} & {*folder}), default=None)
        with _explained(file):
            if file.name.lower().endswith(".txt"):
                if picture and (_YOLO_ROWS.match(head) or not head.strip()):
                    names = _yolo_names(survey, found["YOLO"]) if names is None else names
                    _add(found["YOLO"], file, picture, _yolo(file.text(encoding), names))
            elif picture and '"shapes"' in head:
                _add(found["LabelMe"], file, picture, _labelme(parse_json(file.name, file.text(encoding))))
            elif re.search(r'"(images|annotations)"\s*:\s*\[', head):
                _coco(file, parse_json(file.name, file.text(encoding)), index, found["COCO"], survey)
    return [own for own in found.values() if any(image.shapes for image in own.images.values())]


@contextlib.contextmanager
def _explained(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, YAMLError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file.name} cannot be read as annotations ({cause}). Export it again, or add it to data.exclude."
        ) from None


def _add(found: Annotations, file: SourceFile, picture: Picture, annotated: Annotated) -> None:
    if found.images.setdefault(picture, annotated).shapes != annotated.shapes:
        raise InputError(
            f"{picture.file.name} is annotated twice, once in {file.name}. Ignore one file with data.exclude."
        )
    if annotated.size and min(annotated.size) < 1:
        raise ValueError(f"the size of {picture.file.name} is {annotated.size}")
    found.files.extend([file.name] * (found.files[-1:] != [file.name]))


def _box(label: str, left: float, top: float, right: float, bottom: float) -> Shape:
    return Shape(label, [[left, top, right, top, right, bottom, left, bottom]], is_box=True)


def _numbers(values: Any) -> list[float]:
    numbers = list(map(float, values))
    if len(numbers) % 2 or not all(map(math.isfinite, numbers)):
        raise ValueError("a shape's numbers are not pairs of x and y")
    return numbers


def _coco(file: SourceFile, whole: Any, index: PictureIndex, found: Annotations, survey: Survey) -> None:
    if not (isinstance(whole, dict) and {"images", "annotations", "categories"} <= whole.keys()):
        return
    names = {own["id"]: plain_text(str(own["name"])) for own in whole["categories"]}
    shapes = collections.defaultdict(list)
    for own in whole["annotations"]:
        label, outline = names[own["category_id"]], own.get("segmentation")
        if isinstance(outline, dict):
            shapes[own["image_id"]].append(Shape(label, [], {"size": outline["size"], "counts": outline["counts"]}))
        elif outline:
            polygons = outline if isinstance(outline[0], list) else [outline]
            shapes[own["image_id"]].append(Shape(label, list(map(_numbers, polygons))))
        else:
            left, top, width, height = _numbers(own["bbox"])
            shapes[own["image_id"]].append(_box(label, left, top, left + width, top + height))
    *folder, stem = name_parts(file)
    split, excluded = split_named(stem), PictureIndex(as_pictures(survey.excluded), survey.data)
    for own in whole["images"]:
        name, size = str(own["file_name"]), (int(own["width"]), int(own["height"]))
        # val.json may list images in train/, and the reverse.
        pictures = index.find(name, tuple(folder), split) or index.find(name, tuple(folder), None)
        if len(pictures) == 1:
            _add(found, file, pictures[0], Annotated(shapes[own["id"]], size, False, split))
        elif not excluded.has_name(name):
            near = "" if found.rejected else f"; {index.nearest([name])}"
            found.rejected.append(
                Rejection(name, name, "", f"{file.name} names it, but no one image has that name{near}")
            )
    found.classes.extend(names[number] for number in sorted(names))


def _labelme(whole: Any) -> Annotated:
    shapes = []
    for own in whole["shapes"]:
        label, kind = plain_text(str(own["label"])), own.get("shape_type") or "polygon"
        points = _numbers(value for point in own["points"] for value in point)
        if kind == "rectangle":  # Its corners come in the order of the drag, and there may be four.
            shapes.append(_box(label, min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])))
        elif kind == "circle":
            (x, y), radius = points[:2], math.dist(points[:2], points[2:4])
            angles = (math.tau * n / CIRCLE_CORNERS for n in range(CIRCLE_CORNERS))
            corners = [value for a in angles for value in (x + radius * math.cos(a), y + radius * math.sin(a))]
            shapes.append(Shape(label, [corners]))
        else:  # Points and lines have no area.
            shapes.append(Shape(label, [points] if kind in ("polygon", "rotation") else []))
    return Annotated(shapes, (int(whole["imageWidth"]), int(whole["imageHeight"])))


def _yolo(text: str, names: dict[int, str]) -> Annotated:
    shapes = []
    for first, *rest in filter(None, map(str.split, text.splitlines())):
        number, points = int(float(first)), _numbers(rest)
        if names and number not in names:
            raise ValueError(f"it has the class {number}, and only {len(names)} are named")
        label = names.get(number, str(number))
        if len(points) == 4:
            x, y, width, height = points
            shapes.append(_box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            shapes.append(Shape(label, [points]))
    return Annotated(shapes)


def _yolo_names(survey: Survey, found: Annotations) -> dict[int, str]:
    lists: dict[str, dict[int, str]] = {}
    for file in survey.named(re.compile(r"\.ya?ml$|^classes\.txt$|\.names$", re.IGNORECASE)):
        with _explained(file):
            text = file.text(survey.data.text_encoding)
            names = [line.strip() for line in text.splitlines() if line.strip()]
            if file.name.lower().endswith("ml"):
                names = parse_yaml(text, file.name, "data.classes")["names"] if re.search("(?m)^names *:", text) else []
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            lists |= {file.name: {int(number): plain_text(name) for number, name in numbered}} if names else {}
    first = next(iter(lists.values()), {})
    if any(own != first for own in lists.values()):
        raise InputError(f"{' and '.join(lists)} name the classes differently. Ignore one with data.exclude.")
    found.files.extend(lists)
    found.classes.extend(first[number] for number in sorted(first))
    return first
