"""Runs a model's frozen part once for each image, and joins the result with a dataset's labels for training."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import posixpath
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from configs.sections.evaluate import Views
from configs.user_code import model_file_digest
from pipeline.artifacts import places
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import buckets, storage
from pipeline.files.content_cache import Cache
from pipeline.formats import geometry, records
from pipeline.schema import Schema
from trainer import backbones, views
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import FEATURES, FrozenFeatureModel
from trainer.reporting.counting import counting

FOLDER = "features"
EXACT = "float32"
MOST_ERROR = 0.1  # Of 16 bits, against the length of the features. DINOv2 in bfloat16 has 0.02 to 0.04.
EXAMPLES_PER_SHARD = 128  # What an interruption can cost: about ten seconds of two cores.
SHARD_BYTES = 32 * 2**20  # Large features take longer, and are held in memory a shard at a time.


class FeatureDataset(Dataset):
    def __init__(self, folder: str, manifest: dict[str, Any], images: Dataset) -> None:
        super().__init__(folder, manifest)
        self._images = images

    @property
    def content_digest(self) -> str:
        """A run is known by its images."""
        return self._images.content_digest


class Extractor:
    """Features of any records that hold images. No label, name or split is part of their key."""

    def __init__(
        self, model: FrozenFeatureModel, weights: str, seen: Views, precision: str, root: str, user: str
    ) -> None:
        self._model, self._views, self._precision = model, seen, precision
        own = {model.schema.input_field: model.schema.input}
        self._schema = dataclasses.replace(model.schema, fields=own)
        recipe = [pixel_recipe(model.schema), model.settings.name, weights, _code_digest(model), seen, precision]
        self.cache = Cache(root, FOLDER, recipe, user)
        self.per_shard = max(1, min(EXAMPLES_PER_SHARD, SHARD_BYTES // model.feature_schema().example_bytes))
        self.advance: Callable[[int], object] = lambda count: None
        self._network: Any = None

    def of(self, keys: list[str], payloads: Iterable[bytes]) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """A shard's worth of records at a time, with their features. `keys` are as `Dataset.input_keys` gives them."""
        return self.cache.fill(keys, payloads, self._compute, self.per_shard)

    def _compute(self, payloads: list[bytes]) -> list[bytes]:
        found, size = list[bytes](), self._model.config.evaluate.batch_per_replica
        for batch in batches.decoded(iter(payloads), len(payloads), self._schema, size):
            (pixels,) = batch.values()
            if self._network is None:
                self._network = self._traced(self._precision)
                if self._precision != EXACT:
                    _check_precision(self._network(pixels), self._traced(EXACT)(pixels), self._precision)
            if not np.isfinite(features := self._network(pixels).numpy()).all():
                raise InputError(
                    "The backbone gives features that are not finite. Check its files, or change model.backbone."
                )
            found += [row.tobytes() for row in features]
            self.advance(len(features))
        return found

    def _traced(self, precision: str) -> Any:
        model, field = self._model, self._schema.input
        source: Any = model if precision == EXACT else BuiltModel(model.config, model.schema, precision).model

        def extract(pixels: tf.Tensor) -> tf.Tensor:
            features = views.averaged(source.frozen_features, batches.as_given(pixels, field), self._views)
            return tf.cast(features, model.feature_dtype)

        return tf.function(extract, [tf.TensorSpec((None, *field.shape), field.dtype)], autograph=False)


def pixel_recipe(schema: Schema) -> list[Any]:
    """All that decides the model's pixels, given a record's bytes."""
    return [schema.input.shape, schema.input.dtype, schema.fit, schema.interpolation, schema.storage]


def open_features(
    model: FrozenFeatureModel,
    images: Dataset,
    splits: Iterable[str],
    weights_digest: str,
    model_dir: str,
    is_chief: bool,
    judged: Collection[str] = (),
) -> Dataset:
    """A dataset with features in place of the images. Other workers wait for the chief's.

    The splits in `judged` get the features that the export works out: in float32, and with any test-time
    augmentation. The others are for training, and follow runtime.precision.
    """
    home, cache = writable_places(images, model_dir)
    seen, precision = model.config.evaluate.test_time_augmentation, model.config.runtime.precision

    @functools.cache
    def extractor(seen: Views, precision: str) -> Extractor:
        return Extractor(model, weights_digest, seen, precision, cache, images.manifest["fingerprint"][:12])

    makers = {split: extractor(seen, EXACT) if split in judged else extractor("none", precision) for split in splits}
    folder = storage.join(home, FOLDER, images.content_digest[:12])
    lists = {split: f"{folder}/{own.cache.folder[-12:]}-{split}.json" for split, own in makers.items()}
    shards = {split: _finished(path) for split, path in lists.items()}
    missing = [split for split in shards if shards[split] is None]
    if missing and is_chief:
        keys = {split: images.input_keys(split) for split in missing}
        total, done = sum(map(len, keys.values())), sum(len(makers[s].cache.find(keys[s])[0]) for s in missing)
        if done < total:
            device = "the GPU" if tf.config.list_physical_devices("GPU") else "the CPU"
            log.info("Computing the frozen features of %s images on %s, into %s", f"{total - done:,}", device, cache)
        with counting("features", "images", done, total) as advance:
            for split in missing:
                makers[split].advance = advance
                chunks = makers[split].of(keys[split], images.payloads(split))
                shards[split] = [_write_shard(folder, split, *chunk, images.schema) for chunk in chunks]
                with contextlib.suppress(buckets.ConflictError):  # The other job's list is as good.
                    storage.write_bytes(lists[split], json.dumps(shards[split]).encode())
    elif missing:
        log.info("Waiting for the chief to compute the frozen features in %s.", folder)
        for split in missing:
            while (found := _finished(lists[split])) is None:
                time.sleep(1)
            shards[split] = found
    manifest = {"schema": model.feature_schema().to_json(), "synthetic": images.manifest.get("synthetic")}
    return FeatureDataset(folder, manifest | {"splits": {s: {"shards": own} for s, own in shards.items()}}, images)


def writable_places(images: Dataset, model_dir: str) -> tuple[str, str]:
    """Where a dataset's derived files go, and its cache."""
    try:
        for folder in (both := (images.folder, places.cache_for(images.folder))):
            storage.check_writable(folder)
    except InputError:
        log.warning("%s cannot be written to, so this run keeps what it computes to itself.", folder)
        return model_dir, storage.join(model_dir, places.CACHE)
    return both


def _code_digest(model: FrozenFeatureModel) -> list[str | None]:
    files = [*sorted(Path(backbones.__file__).parent.glob("*.py")), inspect.getfile(type(model))]
    files += [views.__file__, geometry.__file__]
    return [model_file_digest(model.config), *(storage.checksum(str(file)) for file in files)]


def _finished(path: str) -> list[dict[str, Any]] | None:
    """The shards that a file lists, if all are whole."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        shards = json.loads(storage.read_bytes(path))
        if all(storage.checksum(storage.join(posixpath.dirname(path), own["path"])) == own["md5"] for own in shards):
            return list(shards)
    return None


def _write_shard(
    folder: str, split: str, payloads: list[bytes], features: list[bytes], schema: Schema
) -> dict[str, Any]:
    """It is named by its content, so two jobs that write it at once need no lock."""
    _, *truths = schema.fields.items()
    stored = list(map(records.decode_features, payloads))
    columns = {FEATURES: features, "id": [own["id"][0] for own in stored]}
    columns |= {name: [field.encode(field.decode(own[name], schema)) for own in stored] for name, field in truths}
    content = b"".join(records.frame_all(records.encode_examples(columns)))
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content, usedforsecurity=False).hexdigest()
    path = f"{split}-{sha256[:12]}.tfrecord"
    storage.write_bytes(storage.join(folder, path), content, durable=False)
    return {"path": path, "examples": len(payloads), "bytes": len(content), "sha256": sha256, "md5": md5}


def _check_precision(rough: tf.Tensor, exact: tf.Tensor, precision: str) -> None:
    found, wanted = (features.numpy().astype(np.float64) for features in (rough, exact))
    if not (error := np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) <= MOST_ERROR:
        raise InputError(
            f"In {precision}, the backbone's features are off by {error:.0%}. Use runtime.precision=float32."
        )
