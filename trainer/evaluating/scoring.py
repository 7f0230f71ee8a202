"""A model's own metrics, for predictions that come from elsewhere: an export, a served model or an edge format."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from pipeline.dataset import Dataset
from pipeline.formats import images
from pipeline.formats.masks import IGNORED
from trainer.evaluating.evaluation import measure
from trainer.evaluating.loaded_export import LoadedExport
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Tensors

# From a batch of stored inputs to what the model's predict() would return.
Predictor = Callable[[np.ndarray], Arrays]


class IncomparableError(Exception):
    """The other model does another job."""


def score(built: BuiltModel, dataset: Dataset, split: str, predict: Predictor) -> dict[str, float | None]:
    def read(wanted: str) -> Iterator[Arrays]:
        for stored in batches.in_batches(dataset, wanted, built.config.evaluate.batch_per_replica):
            yield with_predictions(built, stored, predict(stored[built.schema.input_field]))

    return measure(built.model, read, split, dataset.count(split), title="")[0]


def with_predictions(built: BuiltModel, stored: Arrays, predictions: Arrays) -> Arrays:
    """A batch as BuiltModel.infer would give it, had it made these predictions."""
    tensors = {name: tf.constant(value) for name, value in predictions.items()}
    rows = built.with_metrics(batches.to_floats(stored, built.schema), tensors)
    return {name: value.numpy() for name, value in rows.items()}


def sample_outputs(built: BuiltModel) -> Tensors:
    return built.model.predict(tf.zeros((1, *built.schema.shapes[built.schema.input_field])))


def through_export(export: LoadedExport, built: BuiltModel) -> Predictor:
    """The export may have been trained at another size or depth, or on other classes."""
    own, other = built.schema, export.schema
    if other.kind != own.kind:
        raise IncomparableError(f"it takes {other.kind}, and this model {own.kind}")
    if other.kinds != own.kinds:
        raise IncomparableError(f"its examples hold {' and '.join(other.kinds)}, and these {' and '.join(own.kinds)}")
    expected = sample_outputs(built)

    def predict(inputs: np.ndarray) -> Arrays:
        if own.holds_images:  # The export resizes by itself.
            shape = (*inputs.shape[1:3], other.shapes[other.input_field][2])
            inputs = images.to_depth(np.stack([images.fit(pixels, shape) for pixels in inputs]), other.dtype)
        outputs = export.serve(inputs)
        if missing := sorted(expected.keys() - outputs.keys()):
            raise IncomparableError(f"it has no output called {missing[0]}")
        return {name: fitted(name, outputs[name]) for name in expected}

    def fitted(name: str, value: np.ndarray) -> np.ndarray:
        kind = built.kind_of(name, expected[name])
        if kind == "mask":
            if not set(other.classes) & set(own.classes):
                raise IncomparableError("it knows none of this model's classes")
            # A class that this model lacks gets the number that no class has.
            numbers = [own.classes.index(label) if label in own.classes else IGNORED for label in other.classes]
            return np.array(numbers, value.dtype)[tf.image.resize(value, expected[name].shape[1:3], "nearest").numpy()]
        if kind == "picture":
            pictures = np.stack([images.fit(pixels, tuple(expected[name].shape[1:])) for pixels in value])
            return pictures / np.float32(other.white)
        if (name == "probabilities" or kind == "labels") and other.classes != own.classes:
            columns = dict(zip(other.classes, value.T, strict=True))
            if not columns.keys() & set(own.classes):
                raise IncomparableError("it knows none of this model's classes")
            return np.stack([columns.get(label, np.zeros_like(value[:, 0])) for label in own.classes], axis=1)
        return value

    return predict
