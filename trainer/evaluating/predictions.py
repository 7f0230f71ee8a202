"""Predictions that come from elsewhere than a checkpoint: an export, the cache of its outputs, or an edge format."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import tensorflow as tf

from pipeline.dataset import Dataset
from pipeline.fields import Text
from pipeline.files import content_cache
from pipeline.files.content_cache import Cache
from pipeline.formats import geometry, images
from pipeline.schema import Schema
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

PACK_BYTES = 2**25  # Of inputs.


class IncomparableError(Exception):
    """The other model does another job."""


class Predictor(NamedTuple):
    """An export, which is not even loaded while its cache has all that is asked for."""

    schema: Schema
    cache: Cache
    predict: Callable[[np.ndarray], Arrays]
    features: Dataset | None = None  # If `predict` takes these, and not images.
    originals: np.ndarray | None = None  # The split's sources as it takes them, where the dataset's images are not.
    out_of_fold: Mapping[int, Arrays] = {}  # By row of the split, for examples that the export itself has learned.

    def on(self, built: BuiltModel, dataset: Dataset, split: str, rows: np.ndarray, *, keeps: bool) -> Iterator[Arrays]:
        """The outputs for each of `rows`. `keeps` says that it is the judged split."""
        known = self.out_of_fold if keeps else {}
        served = self._served(built, dataset, split, rows[~np.isin(rows, list(known))], keeps=keeps)
        return (known[row] if row in known else next(served) for row in rows.tolist())

    def _served(
        self, built: BuiltModel, dataset: Dataset, split: str, rows: np.ndarray, *, keeps: bool
    ) -> Iterator[Arrays]:
        source, size = self.features or dataset, built.config.evaluate.batch_per_replica
        originals, is_wanted = self.originals if keeps else None, np.isin(np.arange(dataset.count(split)), rows)
        items = (pair for pair in enumerate(source.payloads(split)) if is_wanted[pair[0]])

        def compute(some: list[tuple[int, bytes]]) -> Iterator[Arrays]:
            stored = batches.decoded((payload for _, payload in some), len(some), source.schema, size)
            for first, batch in zip(range(0, len(some), size), stored, strict=True):
                numbers = [row for row, _ in some[first : first + size]]
                outputs = self.predict(batch[source.schema.input_field] if originals is None else originals[numbers])
                if missing := sorted({*built.task.compared_outputs} - outputs.keys()):
                    raise IncomparableError(f"it has no output called {missing[0]}")
                for row in range(len(numbers)):
                    yield {name: outputs[name][row : row + 1] for name in built.task.compared_outputs}

        def packed(some: list[tuple[int, bytes]]) -> list[bytes]:
            return [zlib.compress(safetensors.numpy.save(outputs), 1) for outputs in compute(some)]

        step = max(1, PACK_BYTES // source.schema.example_bytes)
        if not keeps or built.task.outputs_like(Text):
            while some := list(itertools.islice(items, step)):
                yield from compute(some)
            return
        keys = dataset.input_keys(split) if originals is None else list(map(content_cache.key_of, originals))
        for _, values in self.cache.fill([keys[row] for row in rows], items, packed, step):
            yield from (safetensors.numpy.load(zlib.decompress(value)) for value in values)


def as_it_takes(inputs: np.ndarray, schema: Schema) -> np.ndarray:
    """At an export's own channels and depth. It resizes by itself."""
    if not schema.holds_images:
        return inputs
    shape = (*inputs.shape[1:3], schema.input.shape[2])
    return images.to_depth(np.stack([geometry.fit(pixels, shape) for pixels in inputs]), schema.input.dtype)


def check_comparable(own: Schema, other: Schema) -> None:
    if other.kind != own.kind:
        raise IncomparableError(f"it takes {other.kind}, and this model {own.kind}")
    if {*other.targets} != {*own.targets} and len(other.targets + own.targets) > 2:  # A lone column may be renamed.
        raise IncomparableError(
            f"it predicts {' and '.join(other.targets)}, and this model {' and '.join(own.targets)}"
        )
    if other.kinds != own.kinds:
        raise IncomparableError(f"its examples hold {' and '.join(other.kinds)}, and these {' and '.join(own.kinds)}")


def with_metrics(built: BuiltModel, stored: Arrays, predictions: Arrays) -> Arrays:
    """A batch as BuiltModel.infer would give it, had it made these predictions."""
    tensors = {name: tf.constant(value) for name, value in predictions.items()}
    rows = built.with_metrics(batches.to_floats(stored, built.schema), tensors)
    return {name: value.numpy() for name, value in rows.items()}
