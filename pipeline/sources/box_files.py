"""Reads the shapes that Pascal VOC, CVAT and Label Studio files draw on images."""

import math
import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pipeline.sources import accounting
from pipeline.sources.annotation_files import SHARES, Annotated, Annotations, Finder, Shape, box, explained, numbers_in
from pipeline.sources.folders import name_parts, plain_text
from pipeline.sources.items import SourceFile
from pipeline.sources.splits import split_named
from pipeline.sources.survey import Survey
from pipeline.sources.table_formats import parse_json

NAMELESS = "object"


def find(survey: Survey) -> list[Annotations]:
    """One for each format that the source has."""
    voc, cvat, studio = map(Annotations, ("Pascal VOC", "CVAT", "Label Studio"))
    finder, encoding = Finder(survey), survey.data.text_encoding
    for file in (own for own in accounting.candidates(survey) if own.name.lower().endswith((".xml", ".json"))):
        head = file.head(encoding)
        with explained(file):
            if file.name.lower().endswith(".json"):
                if head.lstrip().startswith("[") and re.search(r'"(rectangle|polygon)(labels)?"', head):
                    _label_studio(file, parse_json(file.name, file.text(encoding)), finder, studio)
            elif re.search(r"<annotations[\s>]", head):
                _cvat(file, ElementTree.fromstring(file.text(encoding).lstrip()), finder, cvat)
            elif re.search(r"<annotation[\s>/]", head):
                annotated = _voc(ElementTree.fromstring(file.text(encoding).lstrip()))
                if picture := finder.beside(file):  # Its <filename> is often wrong.
                    voc.add(file, picture, annotated)
                else:
                    voc.add_named(file, name_parts(file)[-1], annotated, finder)
    return [own for own in (voc, cvat, studio) if own.rejected or any(image.shapes for image in own.images.values())]


def _voc(root: Element) -> Annotated:
    shapes = []
    for own in root.findall("object"):  # Not its parts, which have boxes of their own.
        left, top, right, bottom = numbers_in(_text(own, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
        (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
        start = (left, top) != (
            right,
            bottom,
        )  # Pixels count from 1 and include both ends. A lone one is a stray click.
        shape = box(plain_text(_text(own, "name")), left - start, top - start, right, bottom)
        shapes.append(shape._replace(is_ignored=own.findtext("difficult", "").strip().lower() in ("1", "true")))
    width, height = (round(float(root.findtext(f"size/{tag}", "").strip() or 0)) for tag in ("width", "height"))
    return Annotated(shapes, (width, height) if width and height else None, is_upright=False)


def _text(element: Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise KeyError(path)
    return text


def _cvat(file: SourceFile, root: Element, finder: Finder, found: Annotations) -> None:
    if root.find("track") is not None:
        raise ValueError("it holds tracks; choose the format `CVAT for images`")
    for image in root.findall("image"):
        shapes = [_cvat_shape(own.tag, own.attrib) for own in image if own.tag != "tag"]
        size, split = (int(image.attrib["width"]), int(image.attrib["height"])), split_named(image.get("subset", ""))
        found.add_named(file, image.attrib["name"], Annotated(shapes, size, split=split), finder)


def _cvat_shape(kind: str, given: dict[str, str]) -> Shape:
    label, degrees = plain_text(given["label"]), float(given.get("rotation", 0))
    if kind == "box":
        left, top, right, bottom = numbers_in(given[key] for key in ("xtl", "ytl", "xbr", "ybr"))
        return _turned(box(label, left, top, right, bottom), degrees, (left + right) / 2, (top + bottom) / 2)
    if kind == "ellipse":
        x, y, across, down = numbers_in(given[key] for key in ("cx", "cy", "rx", "ry"))
        cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(across * cosine, down * sine), math.hypot(across * sine, down * cosine)
        return box(label, x - across, y - down, x + across, y + down)
    if kind == "mask":
        left, top, width, height = numbers_in(given[key] for key in ("left", "top", "width", "height"))
        return box(label, left, top, left + width, top + height)
    return Shape(label, [numbers_in(re.split("[,;]", given["points"]))] if kind == "polygon" else [])


def _label_studio(file: SourceFile, tasks: Any, finder: Finder, found: Annotations) -> None:
    for task in tasks:
        if "data" in task:  # Its `predictions` are a model's, and are passed over.
            done = [own for own in task.get("annotations", task.get("completions", ())) if not own.get("was_cancelled")]
            if not done:
                continue
            results = max(reversed(done), key=lambda own: bool(own.get("ground_truth")))["result"]
            # A region's shape and its label may be two results with one id.
            regions: dict[Any, dict[str, Any]] = {}
            for number, own in enumerate(results):
                regions.setdefault(own.get("id", number), {}).update(own, **own.get("value", {}))
            values = list(regions.values())
        else:  # JSON-MIN
            values = [own for part in task.values() if isinstance(part, list) for own in part if isinstance(own, dict)]
        values = [own for own in values if "x" in own or "points" in own]
        size = next(
            ((own["original_width"], own["original_height"]) for own in values if "original_width" in own), None
        )
        data = task.get("data", task)
        name = next((own for own in data.values() if isinstance(own, str) and finder.index.has_name(own)), None)
        shapes = [_studio_shape(own, size or SHARES) for own in values]
        found.add_named(file, name or str(data["image"]), Annotated(shapes, size or SHARES), finder)


def _studio_shape(value: dict[str, Any], size: tuple[int, int]) -> Shape:
    def in_pixels(percents: Any) -> list[float]:
        return [own * size[place % 2] / 100 for place, own in enumerate(numbers_in(percents))]

    label = plain_text(str(next((own[0] for key, own in value.items() if key.endswith("labels") and own), NAMELESS)))
    if "height" not in value:
        return Shape(label, [in_pixels(own for point in value.get("points", ()) for own in point)])
    left, top, width, height = in_pixels(value[key] for key in ("x", "y", "width", "height"))
    return _turned(box(label, left, top, left + width, top + height), float(value.get("rotation") or 0), left, top)


def _turned(shape: Shape, degrees: float, x: float, y: float) -> Shape:
    """Clockwise, about a point."""
    (corners,), pivot = shape.polygons, complex(x, y)
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = ((complex(*corners[first : first + 2]) - pivot) * turn + pivot for first in range(0, 8, 2))
    return shape._replace(polygons=[[part for own in points for part in (own.real, own.imag)]])
