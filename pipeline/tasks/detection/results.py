"""coco_results.json: a prediction's boxes, in the format that pycocotools scores."""

import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pipeline.formats.boxes import CORNERS
from pipeline.formats.cells import as_text
from pipeline.schema import Schema

NAME = "coco_results.json"


def lines(rows: Iterable[Mapping[str, str]], schema: Schema, annotations: Iterable[Any]) -> Iterator[bytes]:
    """From the rows of predictions.csv. Images and classes get their ids in `annotations`, if that is a COCO file."""
    images, numbers = dict[str, Any](), schema.class_ids or range(len(schema.classes))
    classes = dict(zip(map(as_text, schema.classes), numbers, strict=True))
    for whole in annotations:
        if isinstance(whole, dict) and {"images", "categories"} <= whole.keys():
            images |= {as_text(posixpath.basename(str(own.get("file_name")))): own.get("id") for own in whole["images"]}
            classes |= {as_text(str(own.get("name"))): own.get("id") for own in whole["categories"]}
    yield b"["
    for number, row in enumerate(rows):
        (left, top, right, bottom), name = (float(row[own]) for own in CORNERS), posixpath.basename(row["file"])
        stem = posixpath.splitext(name)[0]
        result = {
            "image_id": images.get(name, int(stem) if stem.isdecimal() else stem),
            "file_name": row["file"],
            "category_id": classes[row["class"]],
            "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
            "score": float(row["score"]),
        }
        yield f"{',' * bool(number)}\n{json.dumps(result)}".encode()
    yield b"\n]\n"
