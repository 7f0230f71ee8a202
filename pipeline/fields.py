"""The values that an example or a model's output can hold. Their TensorFlow side is trainer/inputs/fields.py."""

import dataclasses
import json
import math
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from configs.errors import InputError
from pipeline.formats import boxes, geometry, images, masks, overlays

FieldKind = Literal[
    "picture", "mask", "label", "labels", "numbers", "text", "features", "flag", "value", "heatmap", "defects",
    "boxes", "size",
]  # fmt: skip
TOLERANCE = 1e-3  # Between two runtimes of one model.
SHOWN_NUMBERS = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conventions:
    """What the fields of one schema share."""

    classes: tuple[str, ...] = ()
    colours: tuple[tuple[int, ...], ...] = ()  # Of each class, where the source's masks were in colours.
    targets: tuple[str, ...] = ()  # The names of the numbers that a regression predicts,
    units: tuple[float, ...] = ()  # and a power of ten near the spread of each.
    fit: str = "stretch"
    background: str = "white"  # Behind transparent pixels.
    # Not compared: a model suits a dataset however it is stored.
    interpolation: str = dataclasses.field(default="bilinear", compare=False)
    storage: str = dataclasses.field(default="raw", compare=False)
    class_ids: tuple[int, ...] = dataclasses.field(default=(), compare=False)  # As the source's files number them.


@dataclasses.dataclass(frozen=True)
class Field:
    """Its methods take one example's value, without the batch axis."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"

    kind: ClassVar[FieldKind]
    is_array: ClassVar[bool] = True
    is_spatial: ClassVar[bool] = False  # It lies over the image, so it follows every crop, resize and augmentation.
    is_categorical: ClassVar[bool] = False  # It holds class numbers, which are never blended.
    is_sized_in_graph: ClassVar[bool] = False  # The export does better than `restore`, given the whole input.
    is_overlaid: ClassVar[bool] = False  # It is shown over its image.

    @property
    def white(self) -> int:
        """The highest stored value of an image, and otherwise 1."""
        return 1

    def stretch(self, shares: Any, clip: Any = np.clip) -> Any:
        """What a model is given, from stored values divided by `white`. A graph passes its own `clip`."""
        return shares

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def tolerance(self) -> float:
        return TOLERANCE

    def encode(self, value: Any) -> Any:
        """A record's feature, under data.storage=raw. It is the inverse of `decode`."""
        return value.astype(self.dtype, copy=False).tobytes() if self.is_array else value

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        return np.frombuffer(feature[0], self.dtype).reshape(self.shape).copy()

    def to_row(self, decoded: Any) -> Any:
        """As a row of a batch holds it. The methods below take rows."""
        return decoded

    def classes_in(self, value: Any) -> list[int]:
        return []

    def describe(self, value: Any, schema: Conventions) -> str:
        """In a few words, or empty for what can only be drawn."""
        return ""

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        """Between two batches of predictions: absolute up to 1, and relative above."""
        return float((np.abs(found.astype(np.float64) - expected) / np.maximum(1, np.abs(expected * 1.0))).max())

    def translate(self, batch: np.ndarray, theirs: Conventions, ours: Conventions) -> np.ndarray:
        """Another export's outputs, as our model's predict() would give them."""
        return batch

    def restore(self, value: np.ndarray, size: tuple[int, ...], schema: Conventions) -> np.ndarray:
        """From the model's size to an input's."""
        return value

    def cut(self, value: Any, corner: np.ndarray, size: tuple[int, int], shrinkage: int = 1) -> Any:
        """A tile's, from its top and left. With `shrinkage`, of the image made smaller by that factor."""
        return value

    def file_name(self, input_name: str) -> str:
        return f"{posixpath.splitext(input_name)[0]}.png"


class Numbers(Field):
    kind: ClassVar[FieldKind] = "numbers"

    def encode(self, value: np.ndarray) -> Any:
        return tuple(value.ravel().tolist()) if self.dtype == "float32" else super().encode(value)

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        is_list = self.dtype == "float32"
        return np.array(feature, self.dtype).reshape(self.shape) if is_list else super().decode(feature, schema)

    def describe(self, value: Any, schema: Conventions) -> str:
        words = [f"{number:.7g}" for number in np.ravel(value)[:SHOWN_NUMBERS]]
        more = f", … ({np.size(value):,} values)" * (np.size(value) > SHOWN_NUMBERS)
        return words[0] if len(words) == 1 else f"[{', '.join(words)}{more}]"


@dataclasses.dataclass(frozen=True)
class Value(Numbers):
    """A number for each of a regression's targets. An output has no axis for a lone one."""

    units: tuple[float, ...] = ()

    kind, is_array = "value", False

    def describe(self, value: Any, schema: Conventions) -> str:
        return spell_values([float(f"{number:.7g}") for number in np.ravel(value)], schema.targets)

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        return super().difference(*(own / np.array(self.units or 1) for own in (found, expected)))

    def translate(self, batch: np.ndarray, theirs: Conventions, ours: Conventions) -> np.ndarray:
        return by_class(batch, theirs.targets, ours.targets) if batch.ndim > 1 else batch


class Features(Field):
    """A frozen backbone's."""

    kind = "features"


class Flag(Field):
    """A yes or no about a prediction, such as `unfamiliar`. No metric rests on it."""

    kind = "flag"

    def describe(self, value: Any, schema: Conventions) -> str:
        return "true" if value else "false"


class Text(Field):
    kind = "text"

    def describe(self, value: Any, schema: Conventions) -> str:
        return " ".join(cell.decode(errors="replace") for cell in np.array(value, object).ravel()[:SHOWN_NUMBERS])

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        cells = [cell.encode() if isinstance(cell, str) else cell for cell in found.flat]
        return float(np.mean(np.array(cells, object) != expected.ravel()))


class Label(Field):
    kind, is_array, is_categorical = "label", False, True

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        return feature[0]

    def classes_in(self, value: Any) -> list[int]:
        return [int(value)]

    def describe(self, value: Any, schema: Conventions) -> str:
        return schema.classes[int(value)] if 0 <= int(value) < len(schema.classes) else str(value)


class Labels(Field):
    """A record lists the class numbers, and a row has a flag for each class."""

    kind, is_array = "labels", False

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        return feature

    def to_row(self, decoded: Any) -> Any:
        return np.bincount(np.array(decoded, int), minlength=self.shape[0])

    def classes_in(self, value: Any) -> list[int]:
        return list(np.flatnonzero(value).tolist())

    def describe(self, value: Any, schema: Conventions) -> str:
        return json.dumps([schema.classes[label] for label in self.classes_in(value)], ensure_ascii=False)

    def translate(self, batch: np.ndarray, theirs: Conventions, ours: Conventions) -> np.ndarray:
        return by_class(batch, theirs.classes, ours.classes)


class Spatial(Field):
    """Height x width x channels. A record holds raw pixels or, under data.storage=encoded, a JPEG or a PNG."""

    is_spatial = True

    def interpolation(self, schema: Conventions) -> str:
        return "nearest" if self.is_categorical else schema.interpolation

    def fit(self, pixels: np.ndarray, schema: Conventions) -> np.ndarray:
        """From an upright source to the model's pixels."""
        return images.to_depth(geometry.fit(pixels, self.shape, self.interpolation(schema), schema.fit), self.dtype)

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        if schema.storage == "raw":
            return super().decode(feature, schema)
        return np.array(self.fit(images.decode(feature[0]), schema))

    def cut(self, value: Any, corner: np.ndarray, size: tuple[int, int], shrinkage: int = 1) -> Any:
        if shrinkage > 1:  # As average pooling does.
            value = np.pad(
                value, ((0, size[0] * shrinkage - len(value)), (0, size[1] * shrinkage - value.shape[1]), (0, 0))
            )
            value = value.reshape(size[0], shrinkage, size[1], shrinkage, -1).mean((1, 3)).round().astype(value.dtype)
        return value[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]

    def draw(self, value: np.ndarray, schema: Conventions, below: np.ndarray | None = None) -> np.ndarray:
        """8-bit pixels to look at. One that `is_overlaid` lies over the image `below`, if that is given."""
        return images.to_8_bits(value)

    def legend(self, value: np.ndarray, schema: Conventions) -> list[overlays.Entry]:
        return []

    def is_blank(self, value: np.ndarray) -> bool:
        """Whether drawing it would add nothing."""
        return False

    def to_file(self, value: np.ndarray, name: str, schema: Conventions) -> bytes:
        return images.encode(value, name)


@dataclasses.dataclass(frozen=True)
class Image(Spatial):
    levels: tuple[int, ...] = ()  # The 16-bit values that a model sees as black and as white, if not the extremes.

    kind: ClassVar[FieldKind] = "picture"

    def stretch(self, shares: Any, clip: Any = np.clip) -> Any:
        if not self.levels:
            return shares
        low, high = (level / self.white for level in self.levels)
        return clip((shares - low) / (high - low), 0, 1)

    def draw(self, value: np.ndarray, schema: Conventions, below: np.ndarray | None = None) -> np.ndarray:
        is_stored = self.levels and value.dtype == self.dtype
        return images.to_8_bits(self.stretch(value / np.float32(self.white)) if is_stored else value)

    @property
    def white(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @property
    def tolerance(self) -> float:
        return TOLERANCE + 1 / self.white  # An export rounds to whole pixels.

    def restore(self, value: np.ndarray, size: tuple[int, ...], schema: Conventions) -> np.ndarray:
        """The output for a crop covers only that, so it keeps the model's size."""
        return value if schema.fit == "crop" else geometry.resize(value, size, schema.interpolation)

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        return super().difference(found.clip(0, 1), expected.clip(0, 1))

    def file_name(self, input_name: str) -> str:
        return super().file_name(input_name) if self.is_overlaid else images.writable_name(input_name, self.dtype)

    def translate(self, batch: np.ndarray, theirs: Conventions, ours: Conventions) -> np.ndarray:
        return np.stack([geometry.fit(pixels, self.shape) for pixels in batch]) / np.float32(np.iinfo(batch.dtype).max)


class Mask(Spatial):
    kind: ClassVar[FieldKind] = "mask"
    is_categorical = is_sized_in_graph = is_overlaid = True

    def classes_in(self, value: Any) -> list[int]:
        return list(np.flatnonzero(np.bincount(value.ravel())[: masks.IGNORED]).tolist())

    def restore(self, value: np.ndarray, size: tuple[int, ...], schema: Conventions) -> np.ndarray:
        """What lies outside a crop is ignored."""
        if value.shape[:2] == size[:2]:
            return value
        whole = np.full((*size[:2], 1), masks.IGNORED, value.dtype)
        seen = geometry.crop(whole, value.shape, schema.fit)
        seen[:] = geometry.resize(value, seen.shape, "nearest")
        return whole

    def draw(self, value: np.ndarray, schema: Conventions, below: np.ndarray | None = None) -> np.ndarray:
        if below is None:
            return np.asarray(masks.palette(schema.colours)[value[..., 0]])
        return overlays.overlay(below, value, schema.colours)

    def legend(self, value: np.ndarray, schema: Conventions) -> list[overlays.Entry]:
        return overlays.legend(value, schema.classes, schema.colours)

    def to_file(self, value: np.ndarray, name: str, schema: Conventions) -> bytes:
        if value.min() < 0 or value.max() > masks.IGNORED:
            raise InputError(f"The model's mask holds {value.min()} to {value.max()}. A mask holds 0 to 255.")
        return masks.encode_palette(value, schema.colours)

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        """The share of pixels that differ, since rounding can tip one between two classes."""
        return float(np.mean(found != expected))

    def translate(self, batch: np.ndarray, theirs: Conventions, ours: Conventions) -> np.ndarray:
        numbers = np.full(masks.IGNORED + 1, masks.IGNORED, batch.dtype)  # For the classes that we lack.
        for number, name in enumerate(theirs.classes):
            numbers[number] = ours.classes.index(name) if name in ours.classes else masks.IGNORED
        return np.stack([numbers[geometry.resize(own, self.shape, "nearest")] for own in batch])


class Heatmap(Image):
    """How anomalous each pixel is. Half of white is the threshold."""

    kind, is_overlaid = "heatmap", True

    def draw(self, value: np.ndarray, schema: Conventions, below: np.ndarray | None = None) -> np.ndarray:
        return images.to_8_bits(value) if below is None else overlays.heat(below, value)

    def legend(self, value: np.ndarray, schema: Conventions) -> list[overlays.Entry]:
        return [overlays.Entry(1, "over the threshold", overlays.HOT, float(np.mean(value > self.white / 2)))]


class Defects(Mask):
    """1 where an image is defective. It holds no class, since the image's label says what the defect is."""

    kind = "defects"

    def classes_in(self, value: Any) -> list[int]:
        return []

    def draw(self, value: np.ndarray, schema: Conventions, below: np.ndarray | None = None) -> np.ndarray:
        return super().draw(value if below is None else np.where(value == 1, value, masks.IGNORED), schema, below)

    def legend(self, value: np.ndarray, schema: Conventions) -> list[overlays.Entry]:
        return []

    def is_blank(self, value: np.ndarray) -> bool:
        return not (value == 1).any()


@dataclasses.dataclass(frozen=True)
class Boxes(Field):
    """In the model's pixels. Ground truth has the columns of pipeline.formats.boxes, and an output only the corners.

    A record holds the real rows, and a batch pads them. So a model suits a dataset however many there are.
    """

    shape: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    frame: tuple[int, ...] = ()  # The model's height and width.

    kind, is_array, is_overlaid = "boxes", False, True

    def encode(self, value: Any) -> Any:
        return value.astype(self.dtype).tobytes()

    def decode(self, feature: list[Any], schema: Conventions) -> Any:
        return np.frombuffer(feature[0], self.dtype).reshape(-1, self.shape[1]).copy()

    def to_row(self, decoded: Any) -> Any:
        return np.pad(decoded, ((0, self.shape[0] - len(decoded)), (0, 0)))

    def classes_in(self, value: Any) -> list[int]:
        return sorted(set(value[value[:, boxes.STATE] == boxes.REAL, boxes.CLASS].astype(int).tolist()))

    def difference(self, found: np.ndarray, expected: np.ndarray) -> float:
        return super().difference(found / 100, expected / 100)  # The tolerance is a tenth of a pixel.

    def restore(self, value: np.ndarray, size: tuple[int, ...], schema: Conventions) -> np.ndarray:
        return boxes.scaled(value, geometry.filled(size, self.frame, schema.fit), size)

    def cut(self, value: Any, corner: np.ndarray, size: tuple[int, int], shrinkage: int = 1) -> Any:
        """Boxes keep their parts outside the tile. In a shrunken image, those that the tiles answer for are ignored."""
        moved = np.hstack([value[:, :4] / shrinkage - np.tile(corner[::-1], 2), value[:, 4:]]).astype(self.dtype)
        if shrinkage > 1:
            moved[(value[:, 2:4] - value[:, :2]).max(axis=1) < min(size) / 8, boxes.STATE] = boxes.IGNORED
        return moved[boxes.areas(boxes.clipped(moved, size)) > 0]


class Size(Numbers):
    """The height and width of an example's upright source."""

    kind, is_array = "size", False

    def describe(self, value: Any, schema: Conventions) -> str:
        return ""


FIELDS: dict[str, type[Field]] = {
    own.kind: own
    for own in (Image, Mask, Label, Labels, Numbers, Value, Text, Features, Flag, Heatmap, Defects, Boxes, Size)
}


def spell_values(numbers: Sequence[float], targets: Sequence[str]) -> str:
    """A number, or several as a JSON object."""
    texts = [f"{number:.15g}" for number in numbers]
    pairs = (f"{json.dumps(name, ensure_ascii=False)}: {text}" for name, text in zip(targets, texts, strict=False))
    return texts[0] if len(texts) == 1 else f"{{{', '.join(pairs)}}}"


def by_class(batch: np.ndarray, theirs: Sequence[str], ours: Sequence[str]) -> np.ndarray:
    """From a column for each of their classes to one for each of ours. Those that they lack are zero."""
    columns = dict(zip(theirs, batch.T, strict=True))
    return np.stack([columns.get(name, np.zeros_like(batch[:, 0])) for name in ours], axis=1)


def spatial(fields: Mapping[str, Field]) -> dict[str, Spatial]:
    return {name: field for name, field in fields.items() if isinstance(field, Spatial)}


def drawn(fields: Mapping[str, Field]) -> dict[str, Field]:
    """The outputs that a prediction writes an image of."""
    return {name: field for name, field in fields.items() if field.is_spatial or field.is_overlaid}
