"""Reads a prepared dataset: its manifest, and the shards that the manifest lists."""

import contextlib
import copy
import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from configs import migrations
from configs.errors import InputError, flag
from configs.sections.base import ModelSettings
from pipeline.files import content_cache, storage
from pipeline.formats import records
from pipeline.schema import Schema

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
SPLITS = ("train", "val", "test")
HINT = "Run `python -m pipeline.prepare` again with the same source and --data_dir."


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    examples: int
    size: int
    sha256: str
    md5: str


class Dataset:
    is_cross_validated = False  # Then val starts with train again, to be predicted out of fold. See `seen_by`.

    def __init__(self, folder: str, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self.manifest = manifest
        try:
            self.schema = Schema.from_json(migrations.manifest_schema(manifest))
            self.splits = self._stored = {
                split: [
                    Shard(storage.join(folder, s["path"]), s["examples"], s["bytes"], s["sha256"], s["md5"])
                    for s in entry["shards"]
                ]
                for split, entry in manifest["splits"].items()
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The {MANIFEST} in {folder} is incomplete ({error}). Delete it. {HINT}") from None

    @classmethod
    def find(cls, folder: str) -> "Dataset | None":
        folder = storage.normalize(str(folder))
        hint = f"Choose another {flag('data_dir')}, or delete that file and prepare again."
        manifest = storage.read_json(storage.join(folder, MANIFEST), newest_version=FORMAT_VERSION, hint=hint)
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
        hashes = {split: [shard.sha256 for shard in own] for split, own in self._stored.items()}
        parts: list[Any] = [hashes, schema.classes]
        is_plain = schema.storage == "raw" and schema.fit == "stretch" and not schema.levels
        if not is_plain or {"mask", "labels"} & {*schema.kinds.values()}:
            parts.append(schema.to_json())  # The same records give other examples at another size.
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def seen_by(self, model: ModelSettings) -> "Dataset":
        """A model that cross-validates is scored on every training example, unless val was meant to replace that."""
        if not (model.fold_count and self.manifest.get("cross_validated", "val" not in self._stored)):
            return self
        view, val = copy.copy(self), self._stored["train"] + self._stored.get("val", [])
        view.splits, view.is_cross_validated = {**self._stored, "val": val}, True
        return view

    @property
    def as_stored(self) -> "Dataset":
        """With each example in one split, which undoes `seen_by`."""
        view = copy.copy(self)
        view.splits, view.is_cross_validated = self._stored, False
        return view

    def stored_as(self, split: str) -> list[str]:
        """The stored splits that one of `splits` is made of."""
        is_joined = split == "val" and self.is_cross_validated
        return [own for own in ("train", "val") if own in self._stored] if is_joined else [split]

    @property
    def evaluation_split(self) -> str:
        return next(split for split in ("val", "test", "train") if split in self.splits)

    def shards(self, split: str) -> list[Shard]:
        if split not in self.splits:
            raise InputError(f"The dataset in {self.folder} has no {split} split. Choose {' or '.join(self.splits)}.")
        return self.splits[split]

    def count(self, split: str) -> int:
        return sum(shard.examples for shard in self.shards(split))

    @property
    def size(self) -> int:
        return sum(map(self.count, self.splits))

    def part(self, number: int, count: int) -> "Dataset":
        """With only every `count`th shard, for one of several workers."""
        return self._with([(split, shard) for split, own in self.splits.items() for shard in own][number::count])

    def by_shard(self) -> Iterator["Dataset"]:
        return (self._with([(split, shard)]) for split, own in self.splits.items() for shard in own)

    def _with(self, shards: list[tuple[str, Shard]]) -> "Dataset":
        view = copy.copy(self)
        view.manifest, view.splits = {}, {}
        for split, shard in shards:
            view.splits.setdefault(split, []).append(shard)
        view._stored = view.splits
        return view

    def corrections(self, split: str | None = None) -> str:
        """What the user's corrections did to a split, or to all, such as `2 relabelled, 1 excluded`. Empty if none."""
        by_split = self.manifest.get("corrections", {}).get("by_split", {})
        parts = [by_split.get(own, {}) for own in self.stored_as(split)] if split else by_split.values()
        words = {"relabel": "relabelled", "add": "newly labelled", "exclude": "excluded"}
        counts = {word: sum(part.get(action, 0) for part in parts) for action, word in words.items()}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from map(self.schema.decode, self.payloads(split))

    def fetch(self, split: str, rows: Iterable[int]) -> dict[int, dict[str, Any]]:
        """Some examples by row number, as a batch holds them. Only the shards that have them are read."""
        wanted, found, first = set(rows), dict[int, dict[str, Any]](), 0
        for shard in self.shards(split):
            if any(first <= row < first + shard.examples for row in wanted):
                for row, payload in enumerate(records.unframe(read_checked(shard)), first):
                    if row in wanted:
                        example = self.schema.decode(payload)
                        found[row] = example | self.schema.to_row(example)
            first += shard.examples
        return found

    def payloads(self, split: str) -> Iterator[bytes]:
        """Each example as a serialized tf.train.Example."""
        for shard in self.shards(split):
            yield from records.unframe(read_checked(shard))

    def facts(self, split: str) -> content_cache.Table | None:
        """For each record, its source's `name`, `size`, and hashes of its bytes and pixels: `key` and `digest`."""
        shards = self.shards(split)
        if self.manifest.get("format_version") == 2:
            parts: list[Any] = [_facts_of_format_2(shard) for shard in shards]
        else:
            folder = shards[0].path.rpartition("/")[0]
            parts = [content_cache.read_table(facts_path(folder, own)) for own in self.stored_as(split)]
        return content_cache.join(parts) if all(parts) else None

    def file_names(self, split: str) -> list[str]:
        """Each example's path in its source. It is empty for arrays, and in a dataset that did not keep it."""
        return list(map(os.fsdecode, (self.facts(split) or {}).get("name", [b""] * self.count(split))))

    def input_keys(self, split: str, field: str = "") -> list[str]:
        """A hash of what each record holds of its input, or of another field."""
        name = field or self.schema.input_field
        inputs = (records.decode_features(payload)[name] for payload in self.payloads(split))
        return [content_cache.key_of(own[0] if isinstance(own[0], bytes) else repr(own).encode()) for own in inputs]

    def verify(self, *, max_read_bytes: float = math.inf) -> None:
        """Checks that every shard is there, whole and unchanged.

        A bucket's listing gives each MD5 for free. On a disk the shards must be read. Past `max_read_bytes`
        only those are read that were touched since the manifest was written, and reading the rest later checks them.
        """
        entries = {storage.join(self.folder, entry.name): entry for entry in storage.list_files(self.folder)}
        touched = False
        for shard in (shard for own in self._stored.values() for shard in own):
            entry = entries.get(shard.path)
            if entry is None:
                raise _corrupt(shard, "is missing")
            if entry.size != shard.size:
                raise _corrupt(shard, f"has {entry.size} bytes where the manifest says {shard.size}")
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
    """A dict an example: `id`, then `input` and `target`, or `image` with `label`, `labels`, `value` or `mask`.

    Where the labels came from a table with other columns, `columns` holds those.
    """
    return Dataset.open(data_dir).examples(split)


def facts_path(shard_folder: str, split: str) -> str:
    return storage.join(shard_folder, f"facts-{split}.npz")


def _facts_of_format_2(shard: Shard) -> content_cache.Table:
    folder, _, name = shard.path.removesuffix(".tfrecord").rpartition("/")
    row = np.dtype(
        {
            "names": ["key", "digest", "size"],
            "formats": ["<u8", "<u8", ("<i4", 2)],
            "offsets": [0, 16, 128],
            "itemsize": 403,
        }
    )
    with contextlib.suppress(OSError, ValueError):
        (payload,) = records.unframe(storage.read_bytes(f"{folder}/facts/of-{name}"))
        table = np.frombuffer(payload, row, shard.examples, len(shard.sha256) + 8)
        return {"key": table["key"], "digest": table["digest"], "size": table["size"][:, ::-1]}
    return {}


def read_checked(shard: Shard) -> bytes:
    try:
        content = storage.read_bytes(shard.path)
    except FileNotFoundError:
        raise _corrupt(shard, "is missing") from None
    if hashlib.sha256(content).hexdigest() != shard.sha256:
        _touch(shard.path)  # A disk can spoil a file and leave its times alone. Now `verify` looks at it.
        raise _corrupt(shard, "is corrupt: its SHA-256 differs from the manifest's")
    return content


def _touch(path: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _corrupt(shard: Shard, problem: str) -> InputError:
    return InputError(f"The shard {shard.path} {problem}. {HINT}")
