"""What a model file declares. It knows nothing of engines, checkpoints or exports."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from configs.schema import Config
from pipeline.fields import Features, Field, FieldKind, Numbers
from pipeline.files import content_cache
from pipeline.schema import Schema
from pipeline.tasks.base import Measure

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, np.ndarray]

FEATURES = "features"
# Beside them under cross-validation: 1 for the example's own fold. The last is for a fold that ignores groups.
HELD_OUT_BY = "held_out_by"


class Update(NamedTuple):
    """The optimizer of this name in the config moves `weights` to lower the loss of this name."""

    optimizer: str
    loss: str
    weights: list[Any]


class Signature(NamedTuple):
    """An extra function for the export.

    An argument called `image` is given as pixels and arrives in 0-1: at the model's size, or at its own if the
    height and width of its shape are None.
    """

    function: Callable[..., Tensors]
    arguments: dict[str, tuple[int | None, ...]]  # Each one's shape, without the batch.


@dataclasses.dataclass
class Summary:
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    pictures: dict[str, bytes] = dataclasses.field(default_factory=dict)  # PNG files, by name.
    text: list[str] = dataclasses.field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)  # 95%, of `metrics`.


@dataclasses.dataclass(frozen=True)
class Results:
    """A split with the model's predictions, in batches of NumPy arrays with the padding removed."""

    split: str
    examples: int
    title: str  # For images: the config, the split and the step.
    batches: Iterator[Arrays]  # It can be read once.
    read_split: Callable[[str], Iterator[Arrays]]
    wants_intervals: bool = False  # Only of a final evaluation, so that those during training stay cheap.


class HeldOut(NamedTuple):
    """Predictions of the examples that a model calibrated on, each from weights and choices that it had no part in."""

    predictions: Arrays
    ungrouped: tuple[np.ndarray, Arrays] | None = None  # Some rows, as predicted with their siblings in training.
    warnings: Sequence[str] = ()  # Of the choices that were made.


def cross_fitted(held: Arrays, choose: Callable[[Arrays], None], predict: Callable[[Arrays], Arrays]) -> Arrays:
    """Predicts each `fold` with the choices of the others, and ends with the choices of all."""
    folds, parts = [np.flatnonzero(held["fold"] == fold) for fold in np.unique(held["fold"])], []
    for own in folds:
        if len(folds) > 1:
            choose(content_cache.take(held, held["fold"] != held["fold"][own[0]]))
        parts.append(predict(content_cache.take(held, own)))
    choose(held)
    return content_cache.take(content_cache.join(parts), np.argsort(np.concatenate(folds)))


def output_fields(outputs: Tensors, declared: Mapping[str, FieldKind], schema: Schema) -> dict[str, Field]:
    """An output that its model does not declare is an image if it has four dimensions."""
    fields = {}
    for name, value in outputs.items():
        default = "text" if value.dtype == tf.string else "picture" if value.shape.rank == 4 else "numbers"
        shape = tuple(value.shape[1:]) if value.shape.rank else ()
        fields[name] = schema.output(declared.get(name, default), shape, value.dtype.name)
    return fields


class Model(abc.ABC):
    """Batches hold the fields in `schema.kinds`, such as `input` and `target`. Pixels are float32 in 0-1."""

    ranking_metric: str | None = None  # Chooses the best checkpoint; if None, the first of metrics() by name.
    higher_is_better: ClassVar[bool] = False
    tie_breaking_metric: ClassVar[str | None] = None  # Between checkpoints that rank alike; lower is better.
    averages_views: ClassVar[bool] = False  # Whether predict() follows evaluate.test_time_augmentation.
    operating_keys: ClassVar[tuple[str, ...]] = ()  # Those of operating_point that it follows.
    must_calibrate = True  # False if its calibrated weights are right as they start.
    sample_examples = 0  # How many `initialize` wants, if more than usual.
    output_kinds: Mapping[str, FieldKind] = {}  # Of what predict() and signatures() return; see output_fields.

    def __init__(self, config: Config, schema: Schema) -> None:
        self.config, self.schema = config, schema
        self.settings: Any = config.model
        self.networks = self.build()

    @abc.abstractmethod
    def build(self) -> dict[str, keras.Model]:
        """The networks by name, with their weights created. Give each one's last layer dtype="float32"."""

    @abc.abstractmethod
    def losses(self, batch: Tensors) -> Tensors:
        """Scalars by name, each a mean over the batch. All are logged; `updates` says which are lowered."""

    @abc.abstractmethod
    def predict(self, inputs: tf.Tensor) -> Tensors:
        """Outputs by name, a row per example. Images are in 0-1, and masks int32 with one channel."""

    @abc.abstractmethod
    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        """Values by name, one per example. Evaluation reports their means."""

    def soft_predict(self, inputs: tf.Tensor) -> Tensors:
        """As `predict`, but a mask may be a score for each class, which the export resizes before it chooses."""
        return self.predict(inputs)

    def updates(self) -> list[Update]:
        return [Update("main", "loss", [w for network in self.networks.values() for w in network.trainable_weights])]

    def initialize(self, sample: Arrays) -> None:  # noqa: B027
        """May set weights from a sample of the training data, before the first step."""

    def weigh_classes(self, counts: np.ndarray, examples: int) -> None:  # noqa: B027
        """May set weights from how many of all the training examples each class has, before the first step."""

    def calibrated_weights(self) -> list[Any]:
        """Those that `calibrate` sets. Training must not use them."""
        return []

    def calibrate(self, read_val: Callable[[], Iterator[Arrays]]) -> HeldOut | None:
        """Makes choices on val, such as thresholds, before a checkpoint is evaluated or exported.

        Each `read_val()` gives the split with the predictions of the weights as they are then, and with each
        example's `fold` and `group`. A model that cross-validates is given train. What it returns is scored.
        """
        return None

    def cold_weights(self) -> list[Any]:
        """Those that a warm start must leave as they are."""
        return []

    def measures(self) -> list[Measure]:
        return []

    def summarize(self, results: Results) -> Summary:
        """Metrics, images and text about a whole split."""
        return Summary()

    def signatures(self) -> dict[str, Signature]:
        return {}


class FrozenFeatureModel(Model):
    """A model whose first part never learns, so that it runs once an example and not once a step.

    It is built twice. With images in its schema it is whole, as the export needs it. With the field `features`
    in their place it is only the part that learns, and that is what is trained and evaluated.
    """

    feature_dtype = "float32"

    @property
    def takes_features(self) -> bool:
        return self.schema.input_field == FEATURES

    @abc.abstractmethod
    def frozen_features(self, pictures: tf.Tensor) -> tf.Tensor:
        """[batch, width]"""

    @property
    @abc.abstractmethod
    def feature_width(self) -> int: ...

    def pooled(self, features: np.ndarray) -> np.ndarray:
        """One example's features as a short vector, for drift."""
        return features

    def feature_schema(self) -> Schema:
        _, *truths = self.schema.fields.items()
        marks = {HELD_OUT_BY: Numbers((count + 1,))} if (count := self.settings.fold_count) else {}
        fields = {FEATURES: Features((self.feature_width,), self.feature_dtype), **marks, **dict(truths)}
        return dataclasses.replace(self.schema, fields=fields, storage="raw")
