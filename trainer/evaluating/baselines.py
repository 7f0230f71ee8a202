"""What models that know nothing score, by the model's own metrics."""

import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from pipeline.artifacts.evaluations import HANDED_BACK, Metrics
from pipeline.dataset import Dataset
from trainer.evaluating.scores import tally
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Tensors

# Training examples are stored shuffled, so the first ones are a fair sample. Their mean is within 2% of a deviation.
MOST_AVERAGED, MOST_AVERAGED_BYTES = 4096, 2**29
BATCH_BYTES = 2**22

Guesses = dict[str, np.ndarray | None]  # By output: one answer for all examples, or None for the example's own input.


def score(
    built: BuiltModel, dataset: Dataset, pictures: Dataset, split: str, *, summarizes: bool
) -> dict[str, Metrics]:
    """By each baseline's name. `dataset` is what `built` takes: `pictures`, or their frozen features.

    `summarizes` also asks the model's summarize() for its metrics, which may be slow.
    """
    schema = built.schema
    first = batches.to_floats(next(batches.in_batches(dataset, split, 1)), schema)
    answer = built.model.predict(first[schema.input_field])

    def reader(guesses: Guesses) -> Callable[[str], Iterator[Arrays]]:
        def read(wanted: str) -> Iterator[Arrays]:
            for stored in _in_batches(dataset, wanted):
                batch = batches.to_floats(stored, schema)
                inputs = batch[schema.input_field]
                # An output that nothing is known about keeps what the model gave for one example.
                predictions = {n: _spread(guesses.get(n, v[0]), v, inputs) for n, v in answer.items()}
                yield {name: value.numpy() for name, value in built.with_metrics(batch, predictions).items()}

        return read

    count = dataset.count(split)
    scored = {}
    for name, guesses in _guesses(built, dataset, pictures, split, answer).items():
        metrics = tally(built.model, reader(guesses), split, count, summarizes=summarizes)[0].metrics
        scored[name] = {metric: value for metric, value in metrics.items() if "/" not in metric}
    return scored


def best(scored: Mapping[str, Metrics], higher_is_better: Mapping[str, bool], ranking_metric: str) -> dict[str, str]:
    """Which baseline does best, by metric. Where the direction is unknown, it is the best by the ranking metric."""

    def winner(metric: str) -> str:
        sign = -1 if higher_is_better[metric] else 1
        return min(scored, key=lambda name: np.inf if (value := scored[name].get(metric)) is None else sign * value)

    return {m: winner(m if m in higher_is_better else ranking_metric) for m in next(iter(scored.values()))}


def _guesses(built: BuiltModel, dataset: Dataset, pictures: Dataset, split: str, answer: Tensors) -> dict[str, Guesses]:
    """Classes are counted in the split itself, so that no constant answer can beat the baseline."""
    schema = pictures.schema
    truth = "target" if "target" in schema.kinds else schema.input_field

    def outputs(kind: str, shape: tuple[int, ...] | None) -> list[str]:
        return [n for n, v in answer.items() if built.kind_of(n, v) == kind and tuple(v.shape[1:]) == shape]

    if masks := outputs("mask", schema.shapes.get("mask")):
        overall = _pixel_counts(_in_batches(pictures, split), pictures).sum(axis=(0, 1)).argmax()
        placed = _pixel_counts(_sample(pictures), pictures).argmax(axis=2)[..., None]
        return {
            "the commonest class": dict.fromkeys(masks, np.full_like(placed, overall)),
            "the commonest class at each pixel": dict.fromkeys(masks, placed),
        }
    if drawn := outputs("picture", schema.shapes[truth]):
        mean = _mean(_sample(pictures), truth) / schema.white
        handed_back: dict[str, Guesses] = {HANDED_BACK: dict.fromkeys(drawn)} if truth != schema.input_field else {}
        return {"the mean picture": dict.fromkeys(drawn, mean), **handed_back}
    count = len(schema.classes)
    if "label" in schema.kinds and (scores := outputs("numbers", (count,))):
        shares = sum(np.bincount(batch["label"], minlength=count) for batch in _in_batches(dataset, split))
        return {"the commonest class": dict.fromkeys(scores, np.asarray(shares) / dataset.count(split))}
    if "labels" in schema.kinds and (scores := outputs("numbers", (count,))):
        shares, chosen = _mean(_in_batches(dataset, split), "labels"), outputs("labels", (count,))
        return {
            "the commonest labels": dict.fromkeys(scores, shares) | dict.fromkeys(chosen, shares >= 0.5),
            "every label": dict.fromkeys(scores, shares) | dict.fromkeys(chosen, shares >= 0),
        }
    if schema.kinds.get("target") == "numbers" and (numbers := outputs("numbers", schema.shapes["target"])):
        return {"the mean target": dict.fromkeys(numbers, _mean(_sample(pictures), "target"))}
    return {"one answer for every example": {}}


def _spread(guess: np.ndarray | None, like: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
    if guess is None:  # Grey becomes colour by repeating, and colour grey by averaging.
        guess = inputs if inputs.shape[3] == like.shape[3] else tf.reduce_mean(inputs, axis=3, keepdims=True)
    value = tf.convert_to_tensor(guess)
    return tf.broadcast_to(
        value if value.dtype == like.dtype else tf.cast(value, like.dtype), (len(inputs), *like.shape[1:])
    )


def _in_batches(dataset: Dataset, split: str) -> Iterator[Arrays]:
    return batches.in_batches(dataset, split, _batch_size(dataset))


def _batch_size(dataset: Dataset) -> int:
    return min(max(1, BATCH_BYTES // (4 * dataset.schema.example_bytes)), 512)


def _sample(dataset: Dataset) -> Iterator[Arrays]:
    examples = min(MOST_AVERAGED, MOST_AVERAGED_BYTES // dataset.schema.example_bytes)
    split = "train" if "train" in dataset.splits else dataset.evaluation_split
    return itertools.islice(_in_batches(dataset, split), max(1, examples // _batch_size(dataset)))


def _mean(stored: Iterator[Arrays], field: str) -> np.ndarray:
    total, count = np.zeros(()), 0
    for batch in stored:
        total, count = total + batch[field].sum(axis=0, dtype="float64"), count + len(batch[field])
    return total / count


def _pixel_counts(stored: Iterator[Arrays], dataset: Dataset) -> np.ndarray:
    """[height, width, class], without the ignored pixels."""
    (height, width, _), classes = dataset.schema.shapes["mask"], len(dataset.schema.classes)
    counts, pixels = np.zeros((height * width, classes + 1), np.int32), np.arange(height * width)
    for batch in stored:
        for mask in batch["mask"]:
            counts[pixels, np.minimum(mask.ravel(), classes)] += 1
    return counts[:, :classes].reshape(height, width, classes)
