"""The images that the report holds, within a number of bytes."""

import base64
import io
import posixpath
from typing import NamedTuple

from PIL import Image

from pipeline.artifacts import run_files
from pipeline.artifacts.evaluations import Exhibit, Gallery
from pipeline.fields import Spatial
from pipeline.files import storage
from pipeline.formats import images, overlays
from pipeline.schema import Schema

# A larger file is shown as a JPEG.
LARGEST_THUMBNAIL, LARGEST_SHEET = 24_000, 250_000
LONGEST_SIDE = 1800
DRAWN_BY_THE_REPORT = ("loss",)


class Shown(NamedTuple):
    name: str
    url: str | None  # None if there is no room for it, or it is corrupt.
    is_small: bool = False  # Then its pixels are shown as squares.


class Case(NamedTuple):
    exhibit: Exhibit
    pictures: list[Shown]
    legend: list[overlays.Entry]


class Album:
    def __init__(self, room: int) -> None:
        self._room = room

    def cases(self, gallery: Gallery, schema: Schema) -> list[Case]:
        return [self._case(exhibit, schema) for exhibit in gallery.exhibits]

    def of_run(self, model_dir: str) -> list[Shown]:
        paths = {posixpath.basename(path).removesuffix(".png"): path for path in run_files.pictures(model_dir)}
        return [self.sheet(name, path) for name, path in paths.items() if name not in DRAWN_BY_THE_REPORT]

    def sheet(self, name: str, path: str) -> Shown:
        return self._add(name, storage.read_bytes(path), LARGEST_SHEET)

    def _case(self, exhibit: Exhibit, schema: Schema) -> Case:
        shown, legends, masks = [], dict[str, overlays.Entry](), []
        for picture in exhibit.pictures:
            content, field = picture.content, schema.output(picture.kind)
            assert isinstance(field, Spatial)
            if field.is_overlaid:
                pixels, below = images.decode(content), images.decode(exhibit.pictures[0].content)
                legends |= {entry.name: entry for entry in field.legend(pixels, schema)}
                content = images.encode(field.draw(pixels, schema, below), "overlay.png")
                masks += [pixels] * field.is_categorical
            shown.append(self._add(picture.role, content, LARGEST_THUMBNAIL))
        if len(masks) == 2:
            content = images.encode(overlays.errors(below, *masks), "errors.png")
            shown.append(self._add("wrong pixels", content, LARGEST_THUMBNAIL))
        return Case(exhibit, shown, list(legends.values()))

    def _add(self, name: str, content: bytes, largest: int) -> Shown:
        try:
            image = Image.open(io.BytesIO(content))
            media_type = image.get_format_mimetype()
            if len(content) > largest:
                image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                image.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
                if file.tell() < len(content):
                    content, media_type = file.getvalue(), "image/jpeg"
        except (OSError, Image.DecompressionBombError):  # A user's model may store anything as an image.
            return Shown(name, None)
        url = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
        if len(url) > self._room:
            return Shown(name, None)
        self._room -= len(url)
        return Shown(name, url, max(image.size) < 100)
