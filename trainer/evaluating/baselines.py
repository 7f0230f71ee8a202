"""What a task's baselines score, by the model's own metrics."""

import functools
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from pipeline.artifacts.evaluations import Metrics
from pipeline.dataset import Dataset
from pipeline.fields import Field
from pipeline.tasks.base import Baseline
from trainer.evaluating.scores import tally
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

# Training examples are stored shuffled, so the first ones are a fair sample. Their mean is within 2% of a deviation.
MOST_AVERAGED, MOST_AVERAGED_BYTES = 4096, 2**29
BATCH_BYTES = 2**22


def score(built: BuiltModel, dataset: Dataset, split: str, *, summarizes: bool) -> dict[str, Metrics]:
    """By each baseline's name. `summarizes` also asks the model's summarize() for its metrics, which may be slow."""
    schema = built.schema
    size = min(max(1, BATCH_BYTES // (4 * schema.example_bytes)), 512)

    @functools.cache
    def first() -> Arrays:
        return built.predict_stored(next(batches.in_batches(dataset, split, 1))[schema.input_field])

    def sample() -> Iterator[Arrays]:
        examples = min(MOST_AVERAGED, MOST_AVERAGED_BYTES // schema.example_bytes)
        source = "train" if "train" in dataset.splits else split
        return itertools.islice(batches.in_batches(dataset, source, size), max(1, examples // size))

    def read(baseline: Baseline, wanted: str) -> Iterator[Arrays]:
        for stored in batches.in_batches(dataset, wanted, size):
            batch = batches.to_floats(stored, schema)
            predictions = {
                name: _spread(baseline[name] if name in baseline else first()[name][0], own, batch[schema.input_field])
                for name, own in built.task.outputs.items()
            }
            yield {name: value.numpy() for name, value in built.with_metrics(batch, predictions).items()}

    scored = {}
    for name, baseline in built.task.baselines(lambda: batches.in_batches(dataset, split, size), sample).items():
        scores, _ = tally(built, functools.partial(read, baseline), split, dataset.count(split), summarizes=summarizes)
        scored[name] = {metric: value for metric, value in scores.metrics.items() if "/" not in metric}
    return scored


def best(scored: Mapping[str, Metrics], higher_is_better: Mapping[str, bool], ranking_metric: str) -> dict[str, str]:
    """Which baseline does best, by metric. Where the direction is unknown, it is the best by the ranking metric."""

    def winner(metric: str) -> str:
        sign = -1 if higher_is_better[metric] else 1
        return min(scored, key=lambda name: np.inf if (value := scored[name].get(metric)) is None else sign * value)

    return {m: winner(m if m in higher_is_better else ranking_metric) for m in next(iter(scored.values()))}


def _spread(prediction: np.ndarray | None, field: Field, inputs: tf.Tensor) -> tf.Tensor:
    if prediction is None:  # Grey becomes colour by repeating, and colour grey by averaging.
        prediction = inputs if inputs.shape[3] == field.shape[2] else tf.reduce_mean(inputs, axis=3, keepdims=True)
    value, dtype = tf.convert_to_tensor(prediction), tf.float32 if field.white > 1 else tf.as_dtype(field.dtype)
    return tf.broadcast_to(value if value.dtype == dtype else tf.cast(value, dtype), (len(inputs), *field.shape))
