"""Joins a model's frozen features with a dataset's labels, for training."""

import contextlib
import functools
import hashlib
import itertools
import json
import posixpath
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.sections.evaluate import Views
from pipeline.artifacts import chief, places
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import buckets, storage
from pipeline.formats import records
from pipeline.preparation import folds
from pipeline.schema import Schema
from trainer.model import FEATURES, HELD_OUT_BY, FrozenFeatureModel
from trainer.running import extraction
from trainer.running.extraction import EXACT, Extractor

FOLDER = "features"


class FeatureDataset(Dataset):
    def __init__(self, folder: str, manifest: dict[str, Any], images: Dataset) -> None:
        super().__init__(folder, manifest)
        self._images = images

    @property
    def content_digest(self) -> str:
        """A run is known by its images."""
        return self._images.content_digest


def open_features(
    model: FrozenFeatureModel,
    images: Dataset,
    splits: Iterable[str],
    weights_digest: str,
    model_dir: str,
    judged: Collection[str] = (),
    strategy: Any = None,
    task: tuple[int, int] = (0, 1),
) -> Dataset:
    """A dataset with features in place of the images. Each worker of `task` computes some, and the chief the rest.

    The splits in `judged` get the features that the export works out: in float32, and with any test-time
    augmentation. The others are for training, and follow runtime.precision. So does a val that is train again.
    """
    home, cache = writable_places(images, model_dir)
    seen, precision = model.config.evaluate.test_time_augmentation, model.config.runtime.precision

    @functools.cache
    def extractor(seen: Views, precision: str) -> Extractor:
        return extraction.of_model(
            model, weights_digest, seen, precision, cache, images.manifest["fingerprint"][:12], strategy
        )

    def maker(split: str) -> Extractor:
        is_exact = split in judged and images.stored_as(split) == [split]
        return extractor(seen if split in judged else "none", EXACT if is_exact else precision)

    stored = model.feature_schema()
    count, folder = model.settings.fold_count, storage.join(home, FOLDER, images.content_digest[:12])
    lists = {s: f"{folder}/{maker(s).cache.folder[-12:]}-{'-'.join(images.stored_as(s))}-{count}.json" for s in splits}
    shards = {path: finished(path) for path in set(lists.values())}
    missing = {path: split for split, path in lists.items() if shards[path] is None}
    makers, seconds = {split: maker(split) for split in missing.values()}, model.config.train.stall_seconds
    keys, (rank, workers) = {split: images.input_keys(split) for split in makers}, task
    if missing and rank:
        extraction.fill(images, makers, keys, rank, workers)
        log.info("Waiting for the chief to finish the frozen features in %s.", folder)
        chief.wait_until(lambda: all(map(storage.is_file, missing)) and all(map(finished, missing)), folder, seconds)
        shards |= {path: finished(path) for path in missing}
    elif missing:
        with chief.at_work(folder, seconds) if workers > 1 else contextlib.nullcontext():
            for parts in dict.fromkeys((workers, 1)):
                extraction.fill(images, makers, keys, 0, parts)
            for path, split in missing.items():
                marks = _held_out_by(images, split, count) if count else None
                name, chunks = images.stored_as(split)[0], makers[split].of(keys[split], images.payloads(split))
                shards[path] = [
                    write_shard(folder, name, _columns(*own, images.schema, stored, marks)) for own in chunks
                ]
                with contextlib.suppress(buckets.ConflictError):  # The other job's list is as good.
                    storage.write_bytes(path, json.dumps(shards[path]).encode())
    manifest = {"schema": stored.to_json(), "synthetic": images.manifest.get("synthetic")}
    return FeatureDataset(
        folder, manifest | {"splits": {s: {"shards": shards[own]} for s, own in lists.items()}}, images
    )


def writable_places(images: Dataset, model_dir: str) -> tuple[str, str]:
    """Where a dataset's derived files go, and its cache."""
    try:
        for folder in (both := (images.folder, places.cache_for(images.folder))):
            storage.check_writable(folder)
    except InputError:
        log.warning("%s cannot be written to, so this run keeps what it computes to itself.", folder)
        return model_dir, storage.join(model_dir, places.CACHE)
    return both


def _held_out_by(images: Dataset, split: str, count: int) -> Iterator[tuple[float, ...]]:
    """Each example's HELD_OUT_BY."""
    if "train" not in images.stored_as(split):
        return itertools.repeat((0.0,) * (count + 1))
    found = folds.of_split(images, split, count)
    marks = np.column_stack([found.fold[:, None] == np.arange(count), found.ungrouped == 0])
    return map(tuple, marks.astype(float).tolist())


def finished(path: str) -> list[dict[str, Any]] | None:
    """The shards that a file lists, if all are whole."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        shards = json.loads(storage.read_bytes(path))
        if all(storage.checksum(storage.join(posixpath.dirname(path), own["path"])) == own["md5"] for own in shards):
            return list(shards)
    return None


def _columns(
    payloads: list[bytes], features: list[bytes], schema: Schema, wanted: Schema, marks: Iterator[Any] | None
) -> dict[str, list[Any]]:
    _, *truths = schema.fields.items()
    stored = list(map(records.decode_features, payloads))
    columns = {FEATURES: features, "id": [own["id"][0] for own in stored]}
    for name, field in truths:
        is_file = field.is_spatial and wanted.storage == "encoded"
        columns[name] = [own[name][0] if is_file else field.encode(field.decode(own[name], schema)) for own in stored]
    return columns | ({HELD_OUT_BY: list(itertools.islice(marks, len(payloads)))} if marks else {})


def write_shard(folder: str, split: str, columns: dict[str, list[Any]]) -> dict[str, Any]:
    """It is named by its content, so two jobs that write it at once need no lock."""
    content = b"".join(records.frame_all(records.encode_examples(columns)))
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content, usedforsecurity=False).hexdigest()
    path = f"{split}-{sha256[:12]}.tfrecord"
    storage.write_bytes(storage.join(folder, path), content, durable=False)
    return {"path": path, "examples": len(columns["id"]), "bytes": len(content), "sha256": sha256, "md5": md5}
