"""What an example holds."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from configs import migrations
from pipeline.fields import (
    FIELDS,
    Boxes,
    Conventions,
    Field,
    FieldKind,
    Heatmap,
    Image,
    Labels,
    Mask,
    Spatial,
    Value,
    drawn,
    spatial,
)
from pipeline.formats import records
from pipeline.formats.masks import IGNORED

COLUMNS = "columns"  # In a record, the label table's other cells, as a JSON object.
GROUP = "group"  # In a record, a name that it shares with its copies and its group. Empty or absent if it is alone.
RUN = "run from "  # Starts the name of a group that is only consecutive files.


@dataclasses.dataclass(frozen=True)
class Schema(Conventions):
    kind: str  # data.kind
    fields: dict[str, Field]  # The input comes first.

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Schema":
        document = migrations.schema(document)
        targets = tuple(document.get("targets", ()))
        shapes = {"labels": [len(document["classes"])], "value": [len(targets)], "size": [2], **document["shapes"]}
        dtypes = {name: _usual_dtype(kind, document["dtype"]) for name, kind in document["kinds"].items()}
        dtypes |= document.get("dtypes", {})
        fields = {n: FIELDS[kind](tuple(shapes.get(n, ())), dtypes[n]) for n, kind in document["kinds"].items()}
        if found := document.get("boxes"):
            fields["boxes"] = Boxes(tuple(found["shape"]), frame=tuple(found["frame"]))
        plain = cls(
            document["kind"],
            fields,
            class_ids=tuple(document.get("class_ids", ())),
            classes=tuple(document["classes"]),
            colours=tuple(map(tuple, document["colours"])),
            targets=targets,
            units=tuple(document.get("units", ())),
            **{key: document[key] for key in ("fit", "interpolation", "storage")},
            background=document.get("background", "white"),
        )
        return plain.at_depth("uint16", tuple(document["levels"])) if "levels" in document else plain

    def to_json(self) -> dict[str, Any]:
        """Stored digests rest on it, so a new key appears only where it has something to say."""
        keys = ("kind", "shapes", "classes", "kinds", "ignore_label", "colours", "fit", "interpolation", "storage")
        dtype = self.input.dtype
        unusual = {n: own.dtype for n, own in self.fields.items() if own.dtype != _usual_dtype(own.kind, dtype)}
        rare = {"dtypes": unusual, "levels": self.levels, "background": self.background.removeprefix("white")}
        rare |= {"targets": self.targets, "units": self.units, "class_ids": self.class_ids}
        if "boxes" in self.fields:
            rare["boxes"] = {"shape": self.fields["boxes"].shape, "frame": self.frame}
        return {key: getattr(self, key) for key in keys} | {"dtype": dtype} | {k: own for k, own in rare.items() if own}

    @property
    def levels(self) -> tuple[int, ...]:
        return self.input.levels if isinstance(self.input, Image) else ()

    @property
    def frame(self) -> tuple[int, ...]:
        """The model's height and width. Its ground truth still tells them where features stand in for the image."""
        frames = (own.frame if isinstance(own, Boxes) else own.shape[:2] for own in drawn(self.fields).values())
        return next(frames, ())

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: field.shape for name, field in self.fields.items() if field.is_array}

    @property
    def kinds(self) -> dict[str, FieldKind]:
        return {name: field.kind for name, field in self.fields.items()}

    @property
    def ignore_label(self) -> int | None:
        return IGNORED if any(isinstance(field, Mask) for field in self.fields.values()) else None

    @property
    def input_field(self) -> str:
        return next(iter(self.fields))

    @property
    def input(self) -> Field:
        return self.fields[self.input_field]

    @property
    def spatial(self) -> dict[str, Spatial]:
        return spatial(self.fields)

    @property
    def images(self) -> dict[str, Image]:
        return {name: field for name, field in self.fields.items() if isinstance(field, Image)}

    @property
    def holds_images(self) -> bool:
        return self.input.is_spatial

    @property
    def example_bytes(self) -> int:
        return sum(field.nbytes for field in self.fields.values() if field.shape)

    def at_depth(self, dtype: str, levels: tuple[int, ...] = ()) -> "Schema":
        deepened = {name: Image(field.shape, dtype, levels) for name, field in self.images.items()}
        return dataclasses.replace(self, fields=self.fields | deepened)

    def at_size(self, size: tuple[int, ...]) -> "Schema":
        resized = {n: dataclasses.replace(own, shape=(*size, own.shape[2])) for n, own in self.spatial.items()}
        moved = {n: dataclasses.replace(own, frame=size) for n, own in self.fields.items() if isinstance(own, Boxes)}
        return dataclasses.replace(self, fields={**self.fields, **resized, **moved})

    def output(self, kind: str, shape: tuple[int, ...] = (), dtype: str = "float32") -> Field:
        """The field of a model's output. An export serves an image at its input's depth."""
        depth = self.input.dtype if self.holds_images else "uint8"
        if kind == Value.kind:
            return Value(shape, dtype, self.units)
        if kind == Boxes.kind:
            return Boxes(shape, dtype, self.frame)
        return FIELDS[kind](shape, depth if kind == Image.kind else "uint8" if kind == Heatmap.kind else dtype)

    def describe(self) -> str:
        fields = ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in self.shapes.items())
        details = [fields, self.input.dtype, {"crop": "cropped", "pad": "padded"}.get(self.fit)]
        details += ["stretched from {} to {}".format(*self.levels)] if self.levels else []
        details += [f"over {self.background}"] * (self.background != "white")
        details += ["multi-label"] * (Labels.kind in self.kinds.values())
        details += [f"predicts {' and '.join(self.targets)}"] * bool(self.targets)
        return f"{self.kind} ({', '.join(filter(None, details))})"

    def decode(self, payload: bytes) -> dict[str, Any]:
        """A record, as `read_examples` gives it."""
        features = records.decode_features(payload)
        example = {name: field.decode(features[name], self) for name, field in self.fields.items()}
        example |= {name: features[name][0].decode() for name in ("id", GROUP) if name in features}
        return example | ({COLUMNS: json.loads(features[COLUMNS][0])} if COLUMNS in features else {})

    def to_row(self, example: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {name: field.to_row(example[name]) for name, field in self.fields.items()}

    def classes_in(self, features: Mapping[str, list[Any]]) -> list[int]:
        """Of a record's features. The input is not decoded."""
        _, *truths = self.fields.items()
        kept = ((name, own) for name, own in truths if self.classes)
        return [n for name, own in kept for n in own.classes_in(own.to_row(own.decode(features[name], self)))]


def _usual_dtype(kind: str, of_input: str) -> str:
    usual = {"label": "int32"} | dict.fromkeys(("labels", "mask", "defects"), "uint8")
    return "float32" if kind in ("value", "boxes", "size") else usual.get(kind, of_input)
