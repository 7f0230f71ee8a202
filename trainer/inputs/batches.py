"""Turns stored examples into what a model is given."""

import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.dataset import Dataset, Schema
from trainer.inputs import pictures

Batch = dict[str, tf.Tensor]

DECODED_AT_ONCE = 32


def in_batches(dataset: Dataset, split: str, size: int, *, pad: bool = False) -> Iterator[dict[str, np.ndarray]]:
    """A split in its stored order, as `stored_specs`. `pad` fills the last batch with copies of its last example."""
    specs = dataset.schema.specs
    examples = (_raw_rows if dataset.schema.storage == "raw" else _decoded_rows)(dataset, split)
    total = dataset.count(split)
    for first in range(0, total, size):
        count = min(size, total - first)
        batch = {name: np.empty((size if pad else count, *shape), dtype) for name, (shape, dtype) in specs.items()}
        for row, example in enumerate(itertools.islice(examples, count)):
            for name, array in batch.items():
                array[row] = example[name]
        for array in batch.values():
            array[count:] = array[count - 1]
        yield batch


def stored_specs(schema: Schema, size: int) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((size, *shape), dtype) for name, (shape, dtype) in schema.specs.items()}


def parse(records: tf.Tensor, schema: Schema) -> Batch:
    features = {
        "label": tf.io.FixedLenFeature((), tf.int64),
        "labels": tf.io.FixedLenSequenceFeature((), tf.int64, allow_missing=True, default_value=-1),
    }
    parsed = tf.io.parse_example(
        records, {name: features.get(kind, tf.io.FixedLenFeature((), tf.string)) for name, kind in schema.kinds.items()}
    )
    batch = {}
    for name, (shape, dtype) in schema.specs.items():
        kind, value = schema.kinds[name], parsed[name]
        if kind == "labels":
            # The lists are padded with -1, which is no class.
            value = tf.reduce_any(tf.equal(value[:, :, None], tf.range(shape[0], dtype=tf.int64)), axis=1)
        elif kind in ("picture", "mask") and schema.storage == "encoded":
            value = pictures.decode_stored(value, name, schema)
        elif kind != "label":
            value = tf.io.decode_raw(value, tf.as_dtype(dtype))
        batch[name] = tf.reshape(tf.cast(value, dtype), (records.shape[0] or -1, *shape))
    return batch


def to_floats(examples: Mapping[str, Any], schema: Schema) -> Batch:
    """Pixels in 0-1. Numbers keep their values, several labels are ones and zeros, and class numbers are int32."""
    batch = {}
    for name, value in examples.items():
        kind = schema.kinds.get(name)
        batch[name] = tf.convert_to_tensor(value) if kind is None else tf.cast(value, _model_dtype(kind))
        if kind == "picture":
            batch[name] *= 1 / schema.white
    return batch


def _model_dtype(kind: str) -> tf.DType:
    return tf.int32 if kind in ("label", "mask") else tf.float32


def _raw_rows(dataset: Dataset, split: str) -> Iterator[dict[str, Any]]:
    several = dataset.schema.fields_of("labels")
    for example in dataset.examples(split):
        for name in several:
            example[name] = np.bincount(np.array(example[name], int), minlength=len(dataset.schema.classes))
        yield example


def _decoded_rows(dataset: Dataset, split: str) -> Iterator[dict[str, Any]]:
    """Decoded by the streams' own ops, so that both input paths give the same pixels."""
    payloads = dataset.payloads(split)
    parse_any = tf.function(
        lambda records: parse(records, dataset.schema),
        input_signature=[tf.TensorSpec((None,), tf.string)],
        autograph=False,
    )

    def decode_some() -> list[dict[str, Any]]:
        if not (records := list(itertools.islice(payloads, DECODED_AT_ONCE))):
            return []
        with tf.device("/device:CPU:0"):
            batch = {name: value.numpy() for name, value in parse_any(tf.constant(records)).items()}
        return [{name: array[row] for name, array in batch.items()} for row in range(len(records))]

    # A thread of its own works ahead, and runs eagerly even while the caller is inside Estimator's graph.
    with ThreadPoolExecutor(1) as decoder:
        ahead = decoder.submit(decode_some)
        while rows := ahead.result():
            ahead = decoder.submit(decode_some)
            yield from rows
