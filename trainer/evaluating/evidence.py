"""What shows that a model has learned something: a p-value against chance, and the classes that it never finds."""

import functools
import math

import numpy as np

from trainer.metrics import classification, randomization
from trainer.model import Arrays, Model

WIDTH = 1024  # Of a sketch.
LEAST_IOU = 0.01  # A few stray pixels find nothing.


class PixelTally:
    """Keeps a little of each predicted image or mask. It goes by the kind of output, so it serves any model."""

    def __init__(self, model: Model, count: int) -> None:
        self._model, self._seen, self._stride = model, 0, math.ceil(count / randomization.MOST_EXAMPLES)
        self.rows: list[int] = []
        self.sketches: list[list[np.ndarray]] = []  # For each of `rows`: the prediction, the truth, and any input.
        self.overlaps = np.zeros((3, len(model.schema.classes)), np.int64)  # Hits, unions and examples, by class.

    def add(self, batch: Arrays) -> None:
        schema = self._model.schema
        truth = next((name for name in ("mask", "target") if name in schema.kinds), schema.input_field)
        kind = schema.kinds[truth]
        outputs = (
            name
            for name in sorted(batch.keys() - schema.kinds.keys(), key=lambda name: (name != "output", name))
            if batch[name].shape == batch[truth].shape and self._model.output_kinds.get(name, "picture") == kind
        )
        if batch[truth].ndim != 4 or (output := next(outputs, None)) is None:
            return
        has_input = truth == "target" and batch[schema.input_field].shape == batch[truth].shape
        for arrays in zip(*(batch[name] for name in (output, truth, *[schema.input_field] * has_input)), strict=True):
            if kind == "mask":
                self._add_overlap(*arrays)
            if not self._seen % self._stride:
                self.rows.append(self._seen)
                self.sketches.append([_sketch(own, len(schema.classes) * (kind == "mask")) for own in arrays])
            self._seen += 1

    def _add_overlap(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        count = self.overlaps.shape[1]
        predicted, truth = predicted[truth < count].clip(0).astype(int), truth[truth < count]
        hits, true, chosen = (own[:count] for own in classification.class_counts(truth, predicted, count))
        self.overlaps += [hits, true + chosen - hits, true > 0]


def p_value(answers: Arrays, pixels: PixelTally, groups: np.ndarray | None) -> float | None:
    """None for outputs that cannot be set beside the ground truth."""
    if pixels.rows:
        predicted, truth, *given = np.stack(pixels.sketches, axis=1)
        sides = [(predicted, truth)]
        if given and np.ptp(truth - given[0], axis=0).max() > 1e-3:  # Passing the input on must not count as learning.
            sides.append((predicted - given[0], truth - given[0]))
        return max(randomization.p_value(*own, None if groups is None else groups[pixels.rows]) for own in sides)
    if "guess" in answers:
        classes = np.unique(answers["label"])
        return randomization.p_value(answers["guess"][:, None] == classes, answers["label"][:, None] == classes, groups)
    names = ("probabilities", "labels") if "labels" in answers else ("output", "target")
    if not answers or answers[names[0]].shape != answers[names[1]].shape:
        return None
    columns = (answers[name].reshape(len(answers[name]), -1).astype(np.float32) for name in names)
    predicted, truth = (own / np.maximum(own.std(axis=0), 1e-12) for own in columns)  # Every label counts alike.
    return randomization.p_value(predicted, truth, groups)


def missed_classes(answers: Arrays, pixels: PixelTally, classes: tuple[str, ...]) -> dict[str, int]:
    """The classes that the model never finds, each with the number of examples that hold it."""
    if "guess" in answers:
        hits, examples, _ = classification.class_counts(answers["label"], answers["guess"], len(classes))
    elif "chosen" in answers:
        hits, examples, _ = classification.label_counts(answers["labels"], answers["chosen"])
    else:
        right, unions, examples = pixels.overlaps
        hits = right > LEAST_IOU * unions
    return {name: int(count) for name, count, hit in zip(classes, examples, hits, strict=False) if count and not hit}


def _sketch(pixels: np.ndarray, classes: int) -> np.ndarray:
    """A count sketch: a short vector that keeps inner products. With `classes`, it is that of a one-hot mask."""
    bins, signs = _hashes(pixels.size)
    values = pixels.ravel()
    if classes:
        return np.bincount((bins + values.astype(int)) % WIDTH, signs * (values < classes), WIDTH)
    return np.bincount(bins, signs * values, WIDTH)


@functools.lru_cache(maxsize=1)
def _hashes(size: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.RandomState(0)
    return generator.randint(WIDTH, size=size), generator.choice([-1.0, 1.0], size)
