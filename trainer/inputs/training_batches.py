"""What a training step is given: floats, augmented, with a random key for each example."""

from typing import Any

import tensorflow as tf

from pipeline.fields import drawn
from pipeline.schema import Schema
from trainer import randomness
from trainer.augment import augment
from trainer.inputs.batches import Batch, model_dtype, to_floats
from trainer.inputs.recipe import Recipe


def training_specs(schema: Schema, size: int) -> dict[str, tf.TensorSpec]:
    """What `for_training` returns."""
    specs = {name: tf.TensorSpec((size, *own.shape), model_dtype(own)) for name, own in schema.fields.items()}
    return {**specs, "key": tf.TensorSpec((size,), tf.int32)}


def for_training(examples: Batch, recipe: Recipe, *, step: Any, places: Any, indices: Any, epochs: Any) -> Batch:
    """`places` are positions in the global batch; `indices` and `epochs` say which example each is, on which pass."""
    config, schema = recipe.config, recipe.schema
    batch = to_floats(examples, schema)
    batch["key"] = randomness.example_keys(config.seed, step, places)
    if moving := {name: batch[name] for name in examples if name in drawn(schema.fields) and schema.holds_images}:
        start = randomness.hash32(randomness.FLIP_PARITY, config.seed, indices)
        alternating = tf.equal(tf.cast(start, tf.int64) % 2, tf.cast(epochs, tf.int64) % 2)
        batch |= augment(
            moving,
            config.augment,
            randomness.Random(batch["key"]),
            alternating,
            use_xla=recipe.host_has_xla,
            masks=[name for name in moving if schema.fields[name].is_categorical],
            ignored_value=schema.ignore_label or 0,
        )
    return batch
