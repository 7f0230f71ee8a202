"""Runs a frozen network once for each image, through the cache."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from configs.schema import Config
from configs.sections.evaluate import Views
from configs.user_code import model_file_digest
from pipeline.artifacts import pretrained
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.files.content_cache import Cache
from pipeline.formats import geometry
from pipeline.schema import Schema
from trainer import backbones, views
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import FrozenFeatureModel
from trainer.reporting.counting import counting

CACHE_NAME = "features"
EXACT = "float32"
MOST_ERROR = 0.1  # Of 16 bits, against the length of the features. DINOv2 in bfloat16 has 0.02 to 0.04.
EXAMPLES_PER_SHARD = 128  # What an interruption can cost: about ten seconds of two cores.
SHARD_BYTES = 32 * 2**20  # Large features take longer, and are held in memory a shard at a time.
LIKENESS_SIDE, LIKENESS_BATCH = 224, 8

Network = Callable[[tf.Tensor], tf.Tensor]
Chunks = Iterator[tuple[list[bytes], list[bytes]]]  # Records, and their features.


@dataclasses.dataclass
class Extractor:
    """Features of any records that hold images. No label, name or split is part of their key."""

    schema: Schema  # With the one field that the network takes.
    network: Callable[[str], Network]  # By precision.
    precision: str
    cache: Cache
    batch_size: int
    per_shard: int
    advance: Callable[[int], object] = lambda count: None
    _function: Any = None

    def of(self, keys: list[str], payloads: Iterable[bytes]) -> Chunks:
        return self.cache.fill(keys, payloads, self._compute, self.per_shard)

    def _compute(self, payloads: list[bytes]) -> list[bytes]:
        found = list[bytes]()
        # Padded, since a smaller batch would round differently.
        for batch in batches.decoded(iter(payloads), len(payloads), self.schema, self.batch_size, pad=True):
            (pixels,) = batch.values()
            if self._function is None:
                self._function = self._traced(self.precision)
                if self.precision != EXACT:
                    _check_precision(self._function(pixels), self._traced(EXACT)(pixels), self.precision)
            if not np.isfinite(features := self._function(pixels).numpy()).all():
                raise InputError(
                    "The backbone gives features that are not finite. Check its files, or change model.backbone."
                )
            features = features[: len(payloads) - len(found)]
            found += [row.tobytes() for row in features]
            self.advance(len(features))
        return found

    def _traced(self, precision: str) -> Any:
        network, field = self.network(precision), self.schema.input
        spec = tf.TensorSpec((None, *field.shape), field.dtype)
        return tf.function(lambda pixels: network(batches.as_given(pixels, field)), [spec], autograph=False)


def of_model(model: FrozenFeatureModel, weights: str, seen: Views, precision: str, root: str, user: str) -> Extractor:
    def network(precision: str) -> Network:
        source: Any = model if precision == EXACT else BuiltModel(model.config, model.schema, precision).model
        return lambda pixels: tf.cast(views.averaged(source.frozen_features, pixels, seen), model.feature_dtype)

    code = [model_file_digest(model.config), *_code_digest(inspect.getfile(type(model).frozen_features))]
    recipe = [pixel_recipe(model.schema), model.settings.name, model.feature_width, weights, code, seen, precision]
    return Extractor(
        dataclasses.replace(model.schema, fields={model.schema.input_field: model.schema.input}),
        network,
        precision,
        Cache(root, CACHE_NAME, recipe, user),
        model.config.evaluate.batch_per_replica,
        max(1, min(EXAMPLES_PER_SHARD, SHARD_BYTES // model.feature_schema().example_bytes)),
    )


def for_siblings(config: Config, schema: Schema, weights: str, root: str, user: str) -> Callable[[str], Extractor]:
    """By split. Where the model's own features will do, training then finds them in the cache."""
    if config.model.summarizes_images:
        model: Any = BuiltModel(config, schema).model
        by_precision = functools.cache(lambda precision: of_model(model, weights, "none", precision, root, user))
        return lambda split: by_precision(config.runtime.precision if split == "train" else EXACT)
    name, field = next(reversed(schema.images.items()))  # Of a pair, the target: it is what could be learned by heart.
    scale = min(1, LIKENESS_SIDE / math.sqrt(math.prod(field.shape[:2])))
    size = [max(32, round(scale * side)) for side in field.shape[:2]]
    backbone = backbones.load(
        pretrained.names_in(config)[pretrained.TRAINING], (*size, field.shape[2]), four_blocks=True
    )
    own = dataclasses.replace(schema, fields={name: field})
    cache = Cache(root, CACHE_NAME, [pixel_recipe(own), size, weights, _code_digest(__file__)], user)

    def network(pixels: tf.Tensor) -> tf.Tensor:
        return backbone(tf.image.resize(pixels, size, antialias=True), training=False)

    extractor = Extractor(own, lambda _: network, EXACT, cache, LIKENESS_BATCH, EXAMPLES_PER_SHARD)
    return lambda _: extractor


@contextlib.contextmanager
def announced(images: Dataset, extractors: Mapping[str, Extractor], root: str) -> Iterator[Callable[[str], Chunks]]:
    """Gives each split's features, and shows the progress of them all."""
    keys = {split: images.input_keys(split, own.schema.input_field) for split, own in extractors.items()}
    wanted, done = set[tuple[str, str]](), 0
    for split, own in extractors.items():  # Under cross-validation, val holds train again.
        new = [key for key in keys[split] if (own.cache.folder, key) not in wanted]
        done += len(own.cache.find(new)[0])
        wanted |= {(own.cache.folder, key) for key in new}
    total = max(done, len(wanted))
    if done < total:
        device = "the GPU" if tf.config.list_physical_devices("GPU") else "the CPU"
        log.info("Computing the frozen features of %s images on %s, into %s", f"{total - done:,}", device, root)
    with counting("features", "images", done, total) as advance:
        for extractor in extractors.values():
            extractor.advance = advance
        yield lambda split: extractors[split].of(keys[split], images.payloads(split))


def pixel_recipe(schema: Schema) -> list[Any]:
    """All that decides the model's pixels, given a record's bytes."""
    return [schema.input.shape, schema.input.dtype, schema.fit, schema.interpolation, schema.storage, *schema.levels]


def _code_digest(caller: str) -> list[str | None]:
    files = [*sorted(Path(backbones.__file__).parent.glob("*.py")), caller, views.__file__, geometry.__file__]
    return [storage.checksum(str(file)) for file in files]


def _check_precision(rough: tf.Tensor, exact: tf.Tensor, precision: str) -> None:
    found, wanted = (features.numpy().astype(np.float64) for features in (rough, exact))
    if not (error := np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) <= MOST_ERROR:
        raise InputError(
            f"In {precision}, the backbone's features are off by {error:.0%}. Use runtime.precision=float32."
        )
