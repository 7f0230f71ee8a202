"""Reads a prepared dataset: its manifest, and the shards that the manifest lists."""

import contextlib
import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np

from configs import migrations
from configs.errors import InputError
from configs.schema import Data
from pipeline.files import storage
from pipeline.formats import records

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
COLUMNS = "columns"  # In a record, the label table's other cells, as a JSON object.
GROUP = "group"  # In a record, a name that it shares with its copies and its group. Empty or absent if it is alone.
SPLITS = ("train", "val", "test")
CURE = "Run `python -m pipeline.prepare` again with the same source and --data_dir."

FieldKind = Literal["picture", "mask", "label", "labels", "numbers", "text"]


@dataclasses.dataclass(frozen=True)
class Schema:
    """What an example holds. Arrays are stored as raw little-endian bytes, row by row, or as JPEG and PNG files."""

    kind: str
    shapes: dict[str, tuple[int, ...]]  # Of the arrays, as a model is given them.
    dtype: str = "uint8"  # Of pictures and numbers. A mask is always uint8.
    classes: tuple[str, ...] = ()
    kinds: dict[str, FieldKind] = dataclasses.field(default_factory=dict)  # Of every field that a model is given.
    ignore_label: int | None = None  # The value in a mask that counts for nothing.
    colours: tuple[tuple[int, ...], ...] = ()  # Of each class, where the source's masks were in colours.
    fit: str = "stretch"
    # Not compared: a model suits a dataset however it is stored.
    interpolation: str = dataclasses.field(default="bilinear", compare=False)
    storage: str = dataclasses.field(default="raw", compare=False)

    def __post_init__(self) -> None:
        if not self.kinds:
            kinds = dict.fromkeys(self.shapes, "numbers" if self.kind == "table" else "picture")
            added = {"classes": {"label": "label"}, "masks": {"mask": "mask"}}.get(self.kind, {})
            object.__setattr__(self, "kinds", kinds | added)

    @classmethod
    def from_config(
        cls, data: Data, *, dtype: str = "uint8", classes: Iterable[str] = (), has_several_labels: bool = False
    ) -> "Schema":
        image = (*data.height_width, data.channels)
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            "pairs": {"input": image, "target": (*data.height_width, data.target_channels or data.channels)},
            "classes": {"image": image},
            "masks": {"image": image, "mask": (*data.height_width, 1)},
            "table": {"input": (2,), "target": (1,)},
        }
        return cls(
            data.kind,
            shapes[data.kind],
            dtype,
            tuple(classes),
            {"image": "picture", "labels": "labels"} if has_several_labels else {},
            fit=data.fit,
            interpolation=data.interpolation,
            storage="raw" if data.kind == "table" else data.storage,
        )

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Schema":
        document = migrations.schema(document)
        return cls(
            document["kind"],
            {name: tuple(shape) for name, shape in document["shapes"].items()},
            document["dtype"],
            tuple(document["classes"]),
            colours=tuple(map(tuple, document["colours"])),
            **{k: document[k] for k in ("kinds", "ignore_label", "fit", "interpolation", "storage")},
        )

    def like(self, data: Data) -> "Schema":
        """The schema of `data`, completed with what only the examples can tell, as this one has it."""
        is_several = data.kind == "classes" and "labels" in self.kinds
        schema = Schema.from_config(data, dtype=self.dtype, classes=self.classes, has_several_labels=is_several)
        if data.keep_aspect and isinstance(data.size, int) and self.shapes.keys() == schema.shapes.keys():
            height, width = self.shapes[self.input_field][:2]
            if height != width:  # The images chose the shape.
                shapes = {name: (*self.shapes[name][:2], *shape[2:]) for name, shape in schema.shapes.items()}
                schema = dataclasses.replace(schema, shapes=shapes)
        return dataclasses.replace(schema, ignore_label=self.ignore_label, colours=self.colours)

    @property
    def input_field(self) -> str:
        return next(iter(self.shapes))

    @property
    def holds_images(self) -> bool:
        return self.kinds[self.input_field] == "picture"

    @property
    def white(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @property
    def specs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """Each field's shape and type in a batch's row, before it is turned into floats."""
        labels = {"label": ((), "int32"), "labels": ((len(self.classes),), "uint8")}
        return {
            name: labels.get(kind) or (self.shapes[name], "uint8" if kind == "mask" else self.dtype)
            for name, kind in self.kinds.items()
        }

    @property
    def example_bytes(self) -> int:
        arrays = (spec for name, spec in self.specs.items() if self.kinds[name] != "label")
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in arrays)

    def fields_of(self, kind: FieldKind) -> list[str]:
        return [name for name, own_kind in self.kinds.items() if own_kind == kind]

    def describe(self) -> str:
        fields = ", ".join(f"{name} {'x'.join(map(str, shape))}" for name, shape in self.shapes.items())
        details = [fields, self.dtype, "cropped" * (self.fit == "crop"), "several labels" * ("labels" in self.kinds)]
        return f"{self.kind} ({', '.join(filter(None, details))})"

    def decode(self, payload: bytes) -> dict[str, Any]:
        example = records.decode_example(payload, lists=self.fields_of("labels"))
        example |= {name: example[name].decode() for name in ("id", GROUP) if name in example}
        if COLUMNS in example:
            example[COLUMNS] = json.loads(example[COLUMNS])
        for name in self.shapes:
            example[name] = self._decode_array(name, example[name])
        return example

    def _decode_array(self, name: str, content: bytes) -> np.ndarray:
        is_mask, shape = self.kinds[name] == "mask", self.shapes[name]
        if self.storage == "raw" or self.kinds[name] == "numbers":
            return np.frombuffer(content, "uint8" if is_mask else self.dtype).reshape(shape).copy()
        from pipeline.formats import images, masks  # Readers of raw datasets need no codecs.

        pixels = images.decode(content, name=name, max_megapixels=math.inf)
        if is_mask:
            return masks.fit(pixels[..., 0], shape, self.fit)[..., None]
        return np.array(images.to_depth(images.fit(pixels, shape, self.interpolation, self.fit), self.dtype))


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    examples: int
    size: int
    sha256: str
    md5: str


class Dataset:
    def __init__(self, folder: str, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self.manifest = manifest
        try:
            self.schema = Schema.from_json(migrations.manifest_schema(manifest))
            self.splits = {
                split: [
                    Shard(storage.join(folder, s["path"]), s["examples"], s["bytes"], s["sha256"], s["md5"])
                    for s in entry["shards"]
                ]
                for split, entry in manifest["splits"].items()
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The {MANIFEST} in {folder} is incomplete ({error}). Delete it. {CURE}") from None

    @classmethod
    def find(cls, folder: str) -> "Dataset | None":
        folder = storage.normalize(str(folder))
        cure = "Choose another --data_dir, or delete that file and prepare again."
        manifest = storage.read_json(storage.join(folder, MANIFEST), newest_version=FORMAT_VERSION, cure=cure)
        return None if manifest is None else cls(folder, manifest)

    @classmethod
    def open(cls, folder: str) -> "Dataset":
        if found := cls.find(folder):
            return found
        raise InputError(
            f"{folder} holds no finished dataset: {MANIFEST} is missing. "
            f"Make one with `python -m pipeline.prepare --source=... --data_dir={folder}`."
        )

    @property
    def content_digest(self) -> str:
        """Equal for equal examples, wherever they are stored and whatever archive they came from.

        Runs resume by it, so it must give a stored dataset the same digest in every release.
        """
        schema = self.schema
        hashes = {split: [shard.sha256 for shard in shards] for split, shards in self.splits.items()}
        parts: list[Any] = [hashes, schema.classes]
        if schema.storage != "raw" or schema.fit != "stretch" or {"mask", "labels"} & {*schema.kinds.values()}:
            parts.append(dataclasses.asdict(schema))  # The same records give other examples at another size.
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    @property
    def evaluation_split(self) -> str:
        return next(split for split in ("val", "test", "train") if split in self.splits)

    def shards(self, split: str) -> list[Shard]:
        if split not in self.splits:
            raise InputError(f"The dataset in {self.folder} has no {split} split. Choose {' or '.join(self.splits)}.")
        return self.splits[split]

    def count(self, split: str) -> int:
        return sum(shard.examples for shard in self.shards(split))

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from map(self.schema.decode, self.payloads(split))

    def payloads(self, split: str) -> Iterator[bytes]:
        """Each example as a serialized tf.train.Example."""
        for shard in self.shards(split):
            yield from records.unframe(read_checked(shard))

    def verify(self, *, max_read_bytes: float = math.inf) -> None:
        """Checks that every shard is there, whole and unchanged.

        A bucket's listing gives each MD5 for free. On a disk the shards must be read. Past `max_read_bytes`
        only those are read that were touched since the manifest was written, and reading the rest later checks them.
        """
        entries = {storage.join(self.folder, entry.name): entry for entry in storage.list_files(self.folder)}
        touched = False
        for shard in (shard for shards in self.splits.values() for shard in shards):
            entry = entries.get(shard.path)
            if entry is None:
                raise _damaged(shard, "is missing")
            if entry.size != shard.size:
                raise _damaged(shard, f"has {entry.size} bytes where the manifest says {shard.size}")
            max_read_bytes -= shard.size
            if entry.checksum == shard.md5:
                continue
            is_touched = self._is_touched(shard)
            if is_touched or max_read_bytes >= 0:
                read_checked(shard)
            touched |= is_touched
        if touched:  # They are sound, so next time they need not be read.
            _touch(storage.join(self.folder, MANIFEST))

    def _is_touched(self, shard: Shard) -> bool:
        try:
            # No program can set back ctime, the time of a file's last change.
            status = os.stat(shard.path)
            return max(status.st_ctime_ns, status.st_mtime_ns) >= os.stat(f"{self.folder}/{MANIFEST}").st_mtime_ns
        except OSError:  # In a bucket, or not yet finished.
            return True


def read_examples(data_dir: str, split: str) -> Iterator[dict[str, Any]]:
    """One dict per stored example: `id`, then `input` and `target`, or `image` with `label`, `labels` or `mask`.

    Where the labels came from a table with other columns, `columns` holds those.
    """
    return Dataset.open(data_dir).examples(split)


def read_checked(shard: Shard) -> bytes:
    try:
        content = storage.read_bytes(shard.path)
    except FileNotFoundError:
        raise _damaged(shard, "is missing") from None
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        _touch(shard.path)  # A disk can spoil a file and leave its times alone. Now `verify` looks at it.
        raise _damaged(shard, "is damaged: its SHA-256 differs from the manifest's")
    return content


def _touch(path: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _damaged(shard: Shard, problem: str) -> InputError:
    return InputError(f"The shard {shard.path} {problem}. {CURE}")
