"""Runs a frozen network once for each image, through the cache."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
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
from trainer.kernels import runtime
from trainer.learning.built_model import BuiltModel
from trainer.model import FrozenFeatureModel
from trainer.reporting.counting import counting
from trainer.running.replicated import Network, Replicated

CACHE_NAME = "features"
EXACT = "float32"
MOST_ERROR = 0.1  # Of 16 bits, against the length of the features. DINOv2 in bfloat16 has 0.02 to 0.04.
EXAMPLES_PER_SHARD = 128  # What an interruption can cost: about ten seconds of two cores.
SHARD_BYTES = 32 * 2**20  # Large features take longer, and are held in memory a shard at a time.
LIKENESS_SIDE = 224

Chunks = Iterator[tuple[list[bytes], list[bytes]]]  # Records, and their features.


@dataclasses.dataclass
class Extractor:
    """Features of any records that hold images. No label, name or split is part of their key."""

    schema: Schema  # With the one field that the network takes.
    shape: tuple[int, ...]  # What the host resizes it to. XLA has no such op.
    network: Callable[[str], Network]  # By precision.
    precision: str
    dtype: str
    cache: Cache
    per_shard: int
    strategy: Any
    _is_checked: bool = False

    def of(self, keys: list[str], payloads: Iterable[bytes]) -> Chunks:
        """From the cache, where it has them."""
        return self.cache.fill(keys, payloads, lambda some: list(self._rows(iter(some), len(some))), self.per_shard)

    def computed(self, keys: list[str], payloads: Iterator[bytes]) -> Iterator[list[bytes]]:
        """In one stream, which never drains between shards. Each shard is in the cache before it is given."""
        with contextlib.closing(self._rows(payloads, len(keys))) as rows:
            for first in range(0, len(keys), self.per_shard):
                features = list(itertools.islice(rows, self.per_shard))
                self.cache.put(keys[first : first + self.per_shard], features)
                yield features

    def _rows(self, payloads: Iterator[bytes], count: int) -> Generator[bytes, None, None]:
        with runtime.full_precision():
            stored = batches.decoded(payloads, count, self.schema, self._replicated.batch_size, pad=True)
            for features in self._replicated.map(map(self._pixels, stored), self.dtype):
                yield from (row.tobytes() for row in features[:count])
                count -= len(features)

    @functools.cached_property
    def _replicated(self) -> Replicated:
        return Replicated(lambda: self.network(self.precision), self.shape, self.strategy)

    def _pixels(self, batch: Mapping[str, np.ndarray]) -> tf.Tensor:
        pixels = batches.as_given(batch[self.schema.input_field], self.schema.input)
        if self.shape != self.schema.input.shape:
            pixels = tf.image.resize(pixels, self.shape[:2], antialias=True)
        if self.precision != EXACT and not self._is_checked:
            exact = Replicated(lambda: self.network(EXACT), self.shape, self.strategy)
            _check_precision(self._replicated(pixels), exact(pixels), self.precision)
            self._is_checked = True
        return pixels


def model_network(model: FrozenFeatureModel, seen: Views) -> Network:
    return lambda pixels: views.averaged(model.frozen_features, pixels, seen)


def of_model(
    model: FrozenFeatureModel, weights: str, seen: Views, precision: str, root: str, user: str, strategy: Any
) -> Extractor:
    def network(precision: str) -> Network:
        is_usable = precision == EXACT and strategy is None
        source: Any = model if is_usable else BuiltModel(model.config, model.schema, precision).model
        return model_network(source, seen)

    code = [model_file_digest(model.config), *_code_digest(inspect.getfile(type(model).frozen_features))]
    recipe = [pixel_recipe(model.schema), model.settings.name, model.feature_width, weights, code, seen, precision]
    return Extractor(
        dataclasses.replace(model.schema, fields={model.schema.input_field: model.schema.input}),
        model.schema.input.shape,
        network,
        precision,
        model.feature_dtype,
        Cache(root, CACHE_NAME, recipe, user),
        max(1, min(EXAMPLES_PER_SHARD, SHARD_BYTES // model.feature_schema().example_bytes)),
        strategy,
    )


def for_training(
    config: Config, schema: Schema, weights: str, root: str, user: str, strategy: Any = None
) -> Callable[[str], Extractor]:
    """By split: the model's own features, which training then finds in the cache."""
    model: Any = BuiltModel(config, schema).model
    by_precision = functools.cache(lambda precision: of_model(model, weights, "none", precision, root, user, strategy))
    return lambda split: by_precision(config.runtime.precision if split == "train" else EXACT)


def for_siblings(
    config: Config, schema: Schema, weights: str, root: str, user: str, strategy: Any = None
) -> Callable[[str], Extractor]:
    """By split: a vector for each image."""
    if config.model.summarizes_images:
        return for_training(config, schema, weights, root, user, strategy)
    name, field = next(reversed(schema.images.items()))  # Of a pair, the target: it is what could be learned by heart.
    scale = min(1, LIKENESS_SIDE / math.sqrt(math.prod(field.shape[:2])))
    shape = (*(max(32, round(scale * side)) for side in field.shape[:2]), field.shape[2])
    own = dataclasses.replace(schema, fields={name: field})
    cache = Cache(root, CACHE_NAME, [pixel_recipe(own), shape, weights, _code_digest(__file__)], user)

    def network(_: str) -> Network:
        backbone = backbones.load(pretrained.names_in(config)[pretrained.TRAINING], shape, four_blocks=True)
        return lambda pixels: backbone(pixels, training=False)

    extractor = Extractor(own, shape, network, EXACT, "float32", cache, EXAMPLES_PER_SHARD, strategy)
    return lambda _: extractor


def fill(
    images: Dataset, extractors: Mapping[str, Extractor], keys: Mapping[str, list[str]], rank: int = 0, workers: int = 1
) -> None:
    """Computes what the cache lacks of each split's `keys`, or this worker's part of that."""
    known, wanted = set[tuple[str, str]](), dict[str, list[bool]]()
    for split, own in extractors.items():
        known |= {(own.cache.folder, keys[split][row]) for row in own.cache.find(keys[split])[0]}
        wanted[split] = []
        for key in keys[split]:  # Copies count once, and under cross-validation val holds train again.
            wanted[split].append((own.cache.folder, key) not in known and int(key[:8], 16) % workers == rank)
            known.add((own.cache.folder, key))
    if total := sum(map(sum, wanted.values())):
        with announced(next(iter(extractors.values())), total) as advance:
            for split, own in extractors.items():
                payloads = itertools.compress(images.payloads(split), wanted[split])
                for features in own.computed(list(itertools.compress(keys[split], wanted[split])), payloads):
                    advance(len(features))


def announced(extractor: Extractor, total: int) -> contextlib.AbstractContextManager[Callable[[int], object]]:
    replicas = extractor.strategy.num_replicas_in_sync if extractor.strategy else 1
    kind, root = runtime.device_type_of(extractor.strategy), extractor.cache.folder.rpartition("/")[0]
    devices = f"{replicas} {kind} replicas" if replicas > 1 else f"the {kind}"
    log.info("Computing the frozen features of %s images on %s, into %s", f"{total:,}", devices, root)
    return counting("features", "images", 0, total)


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
