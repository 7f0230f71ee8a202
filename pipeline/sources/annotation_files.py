"""Reads the shapes that COCO, LabelMe and YOLO files draw on images."""

import collections
import contextlib
import dataclasses
import functools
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
SHARES = (1, 1)
_YOLO_ROWS = re.compile(r"\s*\d+(\.0*)?([ \t]+[-\d.e+]+){4}")


class Shape(NamedTuple):
    label: str
    polygons: list[list[float]]  # Each is x, y, x, y and so on.
    runs: dict[str, Any] | None = None  # COCO's run lengths, in their place.
    is_box: bool = False  # Only its bounds are known.
    bounds: list[float] | None = None  # Its corners, where they are stated beside an outline.
    is_ignored: bool = False  # A crowd, or marked as difficult.

    @property
    def has_area(self) -> bool:
        return bool(self.runs) or any(len(polygon) >= 6 for polygon in self.polygons)


class Annotated(NamedTuple):
    shapes: list[Shape]
    size: tuple[int, int] | None = None  # The width and height that the file states, or SHARES.
    is_upright: bool = True  # Otherwise only the size tells whether they follow the image's EXIF orientation.
    split: str | None = None
    columns: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass
class Annotations:
    """What the files of one format say."""

    format: str
    images: dict[Picture, Annotated] = dataclasses.field(default_factory=dict)
    files: list[str] = dataclasses.field(default_factory=list)
    classes: dict[str, int] = dataclasses.field(default_factory=dict)  # With their ids, in the order of those.
    rejected: list[Rejection] = dataclasses.field(default_factory=list)

    @property
    def has_outlines(self) -> bool:
        return any(shape.has_area and not shape.is_box for image in self.images.values() for shape in image.shapes)

    def add(self, file: SourceFile, picture: Picture, annotated: Annotated) -> None:
        known = self.images.setdefault(picture, annotated)
        if known is not annotated and sorted(map(str, known.shapes)) != sorted(map(str, annotated.shapes)):
            raise InputError(
                f"{picture.file.name} is annotated twice, once in {file.name}. Ignore one file with data.exclude."
            )
        if known.split and annotated.split and known.split != annotated.split:  # As beside trainval.json.
            known = known._replace(split=max(known.split, annotated.split, key=("train", "val", "test").index))
        if annotated.size and min(annotated.size) < 1:
            raise ValueError(f"the size of {picture.file.name} is {annotated.size}")
        self.images[picture] = known._replace(split=known.split or annotated.split)
        self.files.extend([file.name] * (self.files[-1:] != [file.name]))

    def add_named(self, file: SourceFile, name: str, annotated: Annotated, finder: "Finder") -> None:
        """For a file that lists images. Its own name may say their split."""
        *folder, stem = name_parts(file)
        split = annotated.split or split_named(stem)
        # val.json may list images in train/, and the reverse.
        pictures = finder.index.find(name, tuple(folder), split) or finder.index.find(name, tuple(folder), None)
        if len(pictures) == 1:
            self.add(file, pictures[0], annotated._replace(split=split))
        elif not finder.excluded.has_name(name):
            near = "" if self.rejected else f"; {finder.index.nearest([name])}"
            self.rejected.append(
                Rejection(name, name, "", f"{file.name} names it, but no one image has that name{near}")
            )


class Finder:
    """Finds the image that a file of annotations is about."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._by_stem = survey, collections.defaultdict(list)
        for image in survey.pictures:
            self._by_stem[image.stem].append(image)

    @functools.cached_property
    def index(self) -> PictureIndex:
        return PictureIndex(self._survey.pictures, self._survey.data)

    @functools.cached_property
    def excluded(self) -> PictureIndex:
        return PictureIndex(as_pictures(self._survey.excluded), self._survey.data)

    def beside(self, file: SourceFile) -> Picture | None:
        """Of images with the file's own name, as in train/ and val/, the nearest."""
        *folder, stem = name_parts(file)
        return max(self._by_stem.get(stem, ()), key=lambda own: len({*own.folder} & {*folder}), default=None)


def find(survey: Survey) -> list[Annotations]:
    """One for each format that the source has."""
    coco, labelme, yolo = map(Annotations, ("COCO", "LabelMe", "YOLO"))
    finder, names, encoding = Finder(survey), None, survey.data.text_encoding
    for file in (own for own in accounting.candidates(survey) if own.name.lower().endswith((".json", ".txt"))):
        head, picture = file.head(encoding), finder.beside(file)
        with explained(file):
            if file.name.lower().endswith(".txt"):
                if picture and (_YOLO_ROWS.match(head) or not head.strip()):
                    names = _yolo_names(survey, yolo) if names is None else names
                    yolo.add(file, picture, _yolo(file.text(encoding), names))
                elif "/labels/" in f"/{file.name}" and _YOLO_ROWS.match(head):
                    yolo.add_named(file, name_parts(file)[-1], Annotated([]), finder)  # It reports the missing image.
            elif picture and '"shapes"' in head:
                labelme.add(file, picture, _labelme(parse_json(file.name, file.text(encoding))))
            elif re.search(r'"(images|annotations)"\s*:\s*\[', head):
                _coco(file, parse_json(file.name, file.text(encoding)), finder, coco)
    return [own for own in (coco, labelme, yolo) if any(image.shapes for image in own.images.values())]


@contextlib.contextmanager
def explained(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError, YAMLError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file.name} cannot be read as annotations ({cause}). Export it again, or add it to data.exclude."
        ) from None


def box(label: str, left: float, top: float, right: float, bottom: float) -> Shape:
    return Shape(label, [[left, top, right, top, right, bottom, left, bottom]], is_box=True)


def numbers_in(values: Any) -> list[float]:
    numbers = list(map(float, values))
    if len(numbers) % 2 or not all(map(math.isfinite, numbers)):
        raise ValueError("a shape's numbers are not pairs of x and y")
    return numbers


def _coco(file: SourceFile, whole: Any, finder: Finder, found: Annotations) -> None:
    if not (isinstance(whole, dict) and {"images", "annotations", "categories"} <= whole.keys()):
        return
    names = {own["id"]: plain_text(str(own["name"])) for own in whole["categories"]}
    shapes = collections.defaultdict(list)
    for own in whole["annotations"]:
        label, outline, bounds = names[own["category_id"]], own.get("segmentation"), None
        if own.get("bbox") or not outline:
            left, top, width, height = numbers_in(own["bbox"])
            bounds = [left, top, left + width, top + height]
        if isinstance(outline, dict):
            shape = Shape(label, [], {"size": outline["size"], "counts": outline["counts"]})
        elif outline:
            shape = Shape(label, list(map(numbers_in, outline if isinstance(outline[0], list) else [outline])))
        else:
            shape = box(label, *bounds or ())
        is_ignored = bool(int(own.get("iscrowd") or own.get("ignore") or 0))
        shapes[str(own["image_id"])].append(shape._replace(bounds=bounds, is_ignored=is_ignored))
    for own in whole["images"]:
        size = int(own.get("width") or 0), int(own.get("height") or 0)
        annotated = Annotated(shapes[str(own["id"])], size if any(size) else None, False)
        found.add_named(file, str(own["file_name"]), annotated, finder)
    used = {own["category_id"] for own in whole["annotations"]}  # An empty parent may share its name with a class.
    found.classes |= {names[number]: number for number in sorted(used)}


def _labelme(whole: Any) -> Annotated:
    shapes = []
    for own in whole["shapes"]:
        label, kind = plain_text(str(own["label"])), own.get("shape_type") or "polygon"
        points = numbers_in(value for point in own["points"] for value in point)
        if kind == "rectangle":  # Its corners come in the order of the drag, and there may be four.
            shapes.append(box(label, min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])))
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
        number, points = int(float(first)), numbers_in(rest)
        if names and number not in names:
            raise ValueError(f"it has the class {number}, and only {len(names)} are named")
        label = names.get(number, str(number))
        if len(points) == 4:
            x, y, width, height = points
            shapes.append(box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            shapes.append(Shape(label, [points]))
    return Annotated(shapes, SHARES)


def _yolo_names(survey: Survey, found: Annotations) -> dict[int, str]:
    lists: dict[str, dict[int, str]] = {}
    for file in survey.named(re.compile(r"\.ya?ml$|^classes\.txt$|\.names$", re.IGNORECASE)):
        with explained(file):
            text = file.text(survey.data.text_encoding)
            names = [line.strip() for line in text.splitlines() if line.strip()]
            if file.name.lower().endswith("ml"):
                has_names = any(re.match("names *:", line) for line in text.splitlines())
                names = parse_yaml(text, file.name, "data.classes")["names"] if has_names else []
            numbered = names.items() if isinstance(names, dict) else enumerate(names)
            lists |= {file.name: {int(number): plain_text(name) for number, name in numbered}} if names else {}
    first = next(iter(lists.values()), {})
    if any(own != first for own in lists.values()):
        raise InputError(f"{' and '.join(lists)} name the classes differently. Ignore one with data.exclude.")
    found.files.extend(lists)
    found.classes |= {first[number]: number for number in sorted(first)}
    return first
