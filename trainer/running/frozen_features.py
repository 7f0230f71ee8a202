"""Runs a model's frozen part once for each example, and keeps the result as a dataset beside the pictures."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import time
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from configs.sections.evaluate import Views
from pipeline.console.command import log
from pipeline.dataset import Dataset, Schema
from pipeline.files import buckets, storage
from pipeline.formats import records
from trainer import views
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import FEATURES, Arrays, FrozenFeatureModel, Tensors
from trainer.reporting.counting import counting

FORMAT_VERSION = 1  # It is part of the folder's name, so raising it computes the features again.
FOLDER = "features"
EXACT = "float32"
MOST_ERROR = 0.1  # Of 16 bits, against the length of the features. DINOv2 in bfloat16 has 0.02 to 0.04.
EXAMPLES_PER_SHARD = 128  # What an interruption can cost: about ten seconds of two cores.
SHARD_BYTES = 32 * 2**20  # Large features take longer, and are held in memory a shard at a time.

Entry = dict[str, Any]  # One shard, as in a dataset's manifest.


class _Part(NamedTuple):
    split: str
    views: Views
    precision: str

    def stem(self, number: int) -> str:
        unusual = (word for word in (self.views, self.precision) if word not in ("none", EXACT))
        return "-".join([self.split, f"{number:05d}", *unusual])


Entries = dict[_Part, list[Entry | None]]


class FeatureDataset(Dataset):
    def __init__(self, folder: str, manifest: dict[str, Any], pictures: Dataset) -> None:
        super().__init__(folder, manifest)
        self._pictures = pictures

    @property
    def content_digest(self) -> str:
        """A run is known by its pictures."""
        return self._pictures.content_digest


def open_features(
    model: FrozenFeatureModel,
    pictures: Dataset,
    splits: Iterable[str],
    weights_digest: str,
    model_dir: str,
    is_chief: bool,
    judged: Collection[str] = (),
) -> Dataset:
    """Computes whichever shards are missing or damaged. Other workers wait for the chief's.

    The splits in `judged` get the features that the export works out: in float32, and with any test-time
    augmentation. The others are for training, and follow runtime.precision.
    """
    maker = [FORMAT_VERSION, pictures.content_digest, pictures.schema.interpolation, model.settings.name]
    name = hashlib.sha256(json.dumps([*maker, weights_digest]).encode()).hexdigest()[:12]
    folder = _writable_folder(pictures, model_dir, name)
    per_shard = _examples_per_shard(model.feature_schema())
    seen, precision = model.config.evaluate.test_time_augmentation, model.config.runtime.precision
    parts = [_Part(split, seen, EXACT) if split in judged else _Part(split, "none", precision) for split in splits]
    entries = {
        part: [_finished(folder, part, number) for number in range(-(-pictures.count(part.split) // per_shard))]
        for part in parts
    }
    if all(all(shards) for shards in entries.values()):
        log.info("The frozen features in %s are up to date.", folder)
    elif is_chief:
        _compute(model, pictures, folder, entries)
    else:
        _wait(folder, entries)
    manifest = {
        "schema": dataclasses.asdict(model.feature_schema()),
        "synthetic": pictures.manifest.get("synthetic"),
        "splits": {part.split: {"shards": shards} for part, shards in entries.items()},
    }
    return FeatureDataset(folder, manifest, pictures)


def _examples_per_shard(schema: Schema) -> int:
    return max(1, min(EXAMPLES_PER_SHARD, SHARD_BYTES // schema.example_bytes))


def _writable_folder(pictures: Dataset, model_dir: str, name: str) -> str:
    shared = storage.join(pictures.folder, FOLDER, name)
    try:
        storage.check_writable(shared)
    except InputError:
        log.warning("%s cannot be written to, so this run keeps its features to itself.", pictures.folder)
        return storage.join(model_dir, FOLDER, name)
    return shared


def _entry_path(folder: str, part: _Part, number: int) -> str:
    return storage.join(folder, f"{part.stem(number)}.json")


def _finished(folder: str, part: _Part, number: int) -> Entry | None:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        entry = json.loads(storage.read_bytes(_entry_path(folder, part, number)))
        if storage.checksum(storage.join(folder, entry["path"])) == entry["md5"]:
            return dict(entry)
    return None


def _wait(folder: str, entries: Entries) -> None:
    log.info("Waiting for the chief to compute the frozen features in %s.", folder)
    for part, shards in entries.items():
        for number in range(len(shards)):
            while (entry := _finished(folder, part, number)) is None:
                time.sleep(1)
            shards[number] = entry


def _compute(model: FrozenFeatureModel, pictures: Dataset, folder: str, entries: Entries) -> None:
    schema, stored, size = pictures.schema, model.feature_schema(), model.config.evaluate.batch_per_replica

    def extract(source: FrozenFeatureModel, seen: Views, payloads: tf.Tensor) -> Tensors:
        """Masks come along, since they are stored at the model's size here."""
        examples = batches.parse(payloads, schema)
        features = views.averaged(source.frozen_features, batches.to_floats(examples, schema)[schema.input_field], seen)
        return {
            FEATURES: tf.cast(features, stored.dtype),
            **{name: examples[name] for name in stored.fields_of("mask")},
        }

    @functools.cache
    def extractor(seen: Views, precision: str) -> Any:
        source = model if precision == EXACT else BuiltModel(model.config, schema, precision).model
        signature = [tf.TensorSpec((None,), tf.string)]
        traced = tf.function(functools.partial(extract, source, seen), signature, autograph=False)  # type: ignore[arg-type]
        if precision != EXACT:
            first = tf.constant(list(itertools.islice(pictures.payloads("train"), size)))
            _check_precision(traced(first)[FEATURES], extractor(seen, EXACT)(first)[FEATURES], precision)
        return traced

    total = sum(pictures.count(part.split) for part in entries)
    done = sum(entry["examples"] for shards in entries.values() for entry in shards if entry)
    device = "the GPU" if tf.config.list_physical_devices("GPU") else "the CPU"
    log.info("Computing the frozen features of %s photos on %s, into %s", f"{total - done:,}", device, folder)
    with counting("features", "photos", done, total) as advance:
        for part, shards in entries.items():
            payloads = pictures.payloads(part.split)
            for number, entry in enumerate(shards):
                chunk = list(itertools.islice(payloads, _examples_per_shard(stored)))
                if entry is None:
                    found = []
                    for first in range(0, len(chunk), size):
                        found.append(extractor(part.views, part.precision)(tf.constant(chunk[first : first + size])))
                        advance(len(found[-1][FEATURES]))
                    arrays = {name: np.concatenate([batch[name] for batch in found]) for name in found[0]}
                    content = _encode(chunk, arrays, schema.input_field)
                    shards[number] = _store(folder, part, number, content, len(chunk))


def _check_precision(rough: tf.Tensor, exact: tf.Tensor, precision: str) -> None:
    found, wanted = (features.numpy().astype(np.float64) for features in (rough, exact))
    if not (error := np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) <= MOST_ERROR:
        raise InputError(
            f"In {precision}, the backbone's features are off by {error:.0%}. Use runtime.precision=float32."
        )


def _encode(payloads: list[bytes], arrays: Arrays, picture_field: str) -> bytes:
    """The same examples, with features in place of their pictures."""
    if not np.isfinite(arrays[FEATURES]).all():
        raise InputError("The backbone gives features that are not finite. Check its files, or change model.backbone.")
    framed = []
    for row, payload in enumerate(payloads):
        fields = {name: values for name, values in records.decode_features(payload).items() if name != picture_field}
        kept = {
            name: values[0] if values and isinstance(values[0], bytes) else values for name, values in fields.items()
        }
        framed.append(
            records.frame(records.encode_example(kept | {name: a[row].tobytes() for name, a in arrays.items()}))
        )
    return b"".join(framed)


def _store(folder: str, part: _Part, number: int, content: bytes, examples: int) -> Entry:
    """The shard is named by its content, so two jobs that compute it at once need no lock."""
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content, usedforsecurity=False).hexdigest()
    path = f"{part.stem(number)}-{sha256[:12]}.tfrecord"
    entry = {"path": path, "examples": examples, "bytes": len(content), "sha256": sha256, "md5": md5}
    storage.write_bytes(storage.join(folder, path), content)
    document = {"format_version": FORMAT_VERSION, **entry, **part._asdict()}
    with contextlib.suppress(buckets.ConflictError):  # The other job's shard is as good.
        storage.write_json(_entry_path(folder, part, number), document)
    return entry
