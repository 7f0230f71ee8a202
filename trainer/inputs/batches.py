"""Turns stored examples into what a model is given."""

import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.dataset import Dataset
from pipeline.fields import Field
from pipeline.machines.capacity import usable_cores
from pipeline.schema import Schema
from trainer.inputs import fields

Batch = dict[str, tf.Tensor]
MOST_DECODERS = 8


def in_batches(dataset: Dataset, split: str, size: int, *, pad: bool = False) -> Iterator[dict[str, np.ndarray]]:
    """A split in its stored order, as `stored_specs`. `pad` fills the last batch with copies of its last example."""
    return decoded(dataset.payloads(split), dataset.count(split), dataset.schema, size, pad=pad)


def decoded(
    payloads: Iterator[bytes], total: int, schema: Schema, size: int, *, pad: bool = False
) -> Iterator[dict[str, np.ndarray]]:
    with ThreadPoolExecutor(min(MOST_DECODERS, usable_cores())) as pool:
        examples = map(schema.decode, payloads) if schema.storage == "raw" else _ahead(pool, schema, payloads)
        for first in range(0, total, size):
            count = min(size, total - first)
            batch = {n: np.empty((size if pad else count, *own.shape), own.dtype) for n, own in schema.fields.items()}
            for row, example in enumerate(itertools.islice(examples, count)):
                for name, field in schema.fields.items():
                    batch[name][row] = field.to_row(example[name])
            for array in batch.values():
                array[count:] = array[count - 1]
            yield batch


def stored_specs(schema: Schema, size: int) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((size, *field.shape), field.dtype) for name, field in schema.fields.items()}


def parse(records: tf.Tensor, schema: Schema) -> Batch:
    parsers = {name: fields.parser(field, schema) for name, field in schema.fields.items()}
    parsed = tf.io.parse_example(records, {name: spec for name, (spec, _) in parsers.items()})
    return {
        name: tf.reshape(tf.cast(parsers[name][1](parsed[name]), field.dtype), (records.shape[0] or -1, *field.shape))
        for name, field in schema.fields.items()
    }


def to_floats(examples: Mapping[str, Any], schema: Schema) -> Batch:
    """Pixels in 0-1. Numbers keep their values, several labels are ones and zeros, and class numbers are int32."""
    known = schema.fields
    return {
        n: as_given(value, known[n]) if n in known else tf.convert_to_tensor(value) for n, value in examples.items()
    }


def as_given(stored: Any, field: Field) -> tf.Tensor:
    return field.stretch(as_shares(stored, field), tf.clip_by_value)


def as_shares(stored: Any, field: Field) -> tf.Tensor:
    """What the edge formats take. They do the stretching themselves."""
    value = tf.cast(stored, model_dtype(field))
    return value if field.white == 1 else value * (1 / field.white)


def model_dtype(field: Field) -> tf.DType:
    return tf.int32 if field.is_categorical else tf.float32


def _ahead(pool: ThreadPoolExecutor, schema: Schema, payloads: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    """The next few are decoded while the caller works."""
    ready: Iterator[dict[str, Any]] = iter(())
    while chunk := list(itertools.islice(payloads, 4 * MOST_DECODERS)):
        following = pool.map(schema.decode, chunk)
        yield from ready
        ready = following
    yield from ready
