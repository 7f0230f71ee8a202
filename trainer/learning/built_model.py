"""A model with its variables under keys that are the same in Keras 2 and Keras 3."""

import collections
import functools
import re
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError, flag
from configs.schema import Config
from pipeline import tasks
from pipeline.fields import Field
from pipeline.formats.tiling import Tiling
from pipeline.schema import Schema
from pipeline.tasks.base import Task
from trainer import backbones, randomness
from trainer.backbones import stock
from trainer.inputs import batches, training_batches
from trainer.learning.weight_limit import limited_weights
from trainer.model import Model, Tensors, output_fields
from trainer.models import find_model_class, user_code

State = dict[str, np.ndarray]

METRIC_PREFIX = "metrics/"
TRUTH_PREFIX = "truth/"  # Of a field that an output of the same name would hide.
MAX_LOSSES = 16


class BuiltModel:
    def __init__(self, config: Config, schema: Schema, precision: str = "float32") -> None:
        self.config, self.schema = config, schema
        model_class = find_model_class(config.model.name)
        if config.evaluate.test_time_augmentation != "none" and not model_class.averages_views:
            raise InputError(
                f"evaluate.test_time_augmentation is for classifiers, and {config.model.name} is no Classifier. "
                "Set it to none."
            )
        for key in (key for key, value in config.operating_point if value and key not in model_class.operating_keys):
            raise InputError(f"The model {config.model.name} has no operating_point.{key}. Unset it.")
        # Keras would rewrite each layer's source with AutoGraph, which takes a second, and ours need none.
        build = model_class if ":" in config.model.name else tf.autograph.experimental.do_not_convert(model_class)
        keras.mixed_precision.set_global_policy("float32" if precision == "float32" else f"mixed_{precision}")
        try:
            with user_code(config.model.name), limited_weights():
                self.model: Model = build(config, schema)
        finally:
            keras.mixed_precision.set_global_policy("float32")
        networks = self.model.networks
        is_valid = isinstance(networks, dict) and all(isinstance(n, keras.layers.Layer) for n in networks.values())
        self._require(is_valid and all(n.built for n in networks.values()), _BUILD_RULE)
        for network in networks.values() if ":" in config.model.name else ():
            stock.adopt(network)
        named = {backbone.name for network in networks.values() for backbone in backbones.used_by(network)}
        self._require(named <= {getattr(config.model, "backbone", None)}, _BACKBONE_RULE)
        keyed = dict(self._keyed_variables())
        frozen = {id(_tensorflow_variable(w)) for n in networks.values() for w in backbones.frozen_weights(n)}
        # A backbone's frozen weights are kept once, beside the run, and not in every checkpoint.
        self.frozen = {key: variable for key, variable in keyed.items() if id(variable) in frozen}
        self.variables = {key: variable for key, variable in keyed.items() if id(variable) not in frozen}
        self._require(bool(self.variables), _BUILD_RULE)
        self.compiled_infer = tf.function(lambda stored: self.infer(batches.to_floats(stored, schema)), autograph=False)

    def values(self) -> State:
        return read_variables(self.variables)

    def frozen_values(self) -> State:
        """From the backbone's files, since in a graph the variables start empty."""
        keys = {id(variable): key for key, variable in self.frozen.items()}
        pairs = (pair for network in self.model.networks.values() for pair in backbones.pretrained_values(network))
        return {key: values for weight, values in pairs if (key := keys.get(id(_tensorflow_variable(weight))))}

    def load(self, state: State) -> None:
        self.check_fits(state)
        write_variables(self.variables, state)

    def check_fits(self, state: State) -> None:
        stored = {key: value.shape for key, value in state.items() if key.startswith("weights/")}
        own = {key: tuple(variable.shape) for key, variable in self.variables.items()}
        for key in sorted({*stored, *(own.keys() - self.calibrated.keys())}):  # Those are set again in any case.
            if stored.get(key) != own.get(key):
                raise InputError(
                    f"The checkpoint holds a different model: {key} is {stored.get(key, 'absent')} there but "
                    f"{own.get(key, 'absent')} here. Restore the model's file, or choose another {flag('model_dir')}."
                )

    def fields_of(self, outputs: Tensors) -> dict[str, Field]:
        return output_fields(outputs, self.model.output_kinds, self.schema)

    @property
    def is_tiled(self) -> bool:
        return Tiling.of(self.schema.frame, self.config.model.tile_side) is not None

    @functools.cached_property
    def task(self) -> Task:
        shape = (1, *self.schema.input.shape)
        with user_code(self.config.model.name):
            if self.is_tiled:  # Then tracing is quicker than running.
                traced = tf.function(self.model.predict, autograph=False).get_concrete_function(tf.TensorSpec(shape))
            outputs = traced.structured_outputs if self.is_tiled else self.model.predict(tf.zeros(shape))
        self._require(_has_rank(outputs, None), _PREDICT_RULE)
        return tasks.find(self.schema, self.fields_of(outputs))

    def losses(self, batch: Tensors) -> Tensors:
        examples = {name: value for name, value in batch.items() if name != "key"}
        with randomness.using(randomness.Random(batch["key"], randomness.MODEL)):
            losses = self.model.losses(examples)
        self._require(_has_rank(losses, 0), "losses() must return a dict of scalar tensors, each a mean over the batch")
        self._require(len(losses) <= MAX_LOSSES, f"losses() may return at most {MAX_LOSSES} values")
        return {name: tf.cast(loss, tf.float32) for name, loss in losses.items()}

    def predict_stored(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.model.predict(batches.as_given(inputs, self.schema.input))
        return {name: value.numpy() for name, value in outputs.items()}

    def infer(self, batch: Tensors) -> Tensors:
        """The batch, the predictions and the metrics, in one dict with a row per example."""
        predictions = self.model.predict(batch[self.schema.input_field])
        self._require(_has_rank(predictions, None), _PREDICT_RULE)
        return self.with_metrics(batch, predictions)

    def with_metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        metrics = self.model.metrics(batch, predictions)
        self._require(_has_rank(metrics, 1), "metrics() must return a dict of tensors of shape [batch]")
        hidden = {TRUTH_PREFIX + name: batch[name] for name in batch if name in predictions}
        return {
            **batch,
            **hidden,
            **predictions,
            **{METRIC_PREFIX + n: tf.cast(v, tf.float32) for n, v in metrics.items()},
        }

    @functools.cached_property
    def ranking_metric(self) -> str:
        if self.model.ranking_metric:
            return self.model.ranking_metric
        names = self.compiled_infer.get_concrete_function(batches.stored_specs(self.schema, 1)).structured_outputs
        return str(min(name for name in names if name.startswith(METRIC_PREFIX)).removeprefix(METRIC_PREFIX))

    @functools.cached_property
    def groups(self) -> list[tuple[str, str, dict[str, tf.Variable]]]:
        """For each of the model's updates: the optimizer's name, the loss's name, and the weights by key."""
        keys = {id(variable): key for key, variable in self.variables.items()}
        groups = []
        for optimizer, loss, weights in self.model.updates():
            variables = [_tensorflow_variable(weight) for weight in weights]
            self._require(
                all(id(v) in keys for v in variables), "updates() names a weight that is frozen, or in no network"
            )
            groups.append((optimizer, loss, {keys[id(variable)]: variable for variable in variables}))
        moved = [key for _, _, weights in groups for key in weights]
        self._require(len(moved) == len(set(moved)), "updates() gives one weight to two optimizers")
        return groups

    @functools.cached_property
    def calibrated(self) -> dict[str, tf.Variable]:
        return self.by_key(self.model.calibrated_weights())

    def by_key(self, weights: list[Any]) -> dict[str, tf.Variable]:
        wanted = {id(_tensorflow_variable(weight)) for weight in weights}
        return {key: variable for key, variable in self.variables.items() if id(variable) in wanted}

    def check_interface(self, batch_size: int) -> None:
        """Traces a user's model once, so that its mistakes surface before any step is paid for."""
        if ":" not in self.config.model.name:
            return
        specs = training_batches.training_specs(self.schema, batch_size)
        with user_code(self.config.model.name):
            step = tf.function(self.losses, autograph=False).get_concrete_function(specs)
            tf.function(self.infer, autograph=False).get_concrete_function(specs)
            stock.warn_of_dark_pictures(self.model)
            used = {optimizer: loss for optimizer, loss, _ in self.groups}
        configured = sorted(self.config.optimizers)
        self._require(
            sorted(used) == configured, f"updates() uses optimizers {sorted(used)}; the config has {configured}"
        )
        for loss in used.values():
            self._require(loss in step.structured_outputs, f"losses() returns no {loss!r}, which updates() lowers")
        graph = step.graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        self._require(
            not any(re.search("Random|TruncatedNormal|Multinomial", node.op) for node in nodes),
            "losses() draws from TensorFlow's random ops, so a resumed run would differ from an unbroken one. "
            "Use a Dropout layer, such as trainer.layers.Dropout, or trainer.randomness.current().uniform(shape)",
        )

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"The model {self.config.model.name} breaks the interface: {rule}. See docs/models.md.")

    def _keyed_variables(self) -> Iterator[tuple[str, tf.Variable]]:
        """Keys are weights/<network>/<layer's position>/<name>, since layers' own names count up per process."""
        seen: set[int] = set()
        for name, network in self.model.networks.items():
            for position, layer in enumerate(layer for layer in _leaves(network) if layer.weights):
                uses: collections.Counter[str] = collections.Counter()
                for weight in layer.weights:
                    short = re.sub(r"(_\d+)?(:\d+)?$", "", weight.name.rpartition("/")[2].lower())
                    uses[short] += 1
                    variable = _tensorflow_variable(weight)
                    if id(variable) not in seen:  # Networks may share layers.
                        seen.add(id(variable))
                        yield f"weights/{name}/{position:02d}/{short}{uses[short] if uses[short] > 1 else ''}", variable


_BUILD_RULE = "build() must return a dict of Keras networks whose weights exist; start each from keras.Input"
_PREDICT_RULE = "predict() must return a dict of tensors with a row per example"
_BACKBONE_RULE = "a run must know its backbone, so name it in model.backbone and load self.settings.backbone"


def read_variables(variables: dict[str, tf.Variable]) -> State:
    """The first replica's copy, which needs no talk with other workers."""
    return {key: as_view(_copies(variable)[0]) for key, variable in variables.items()}


class _View(np.ndarray):
    tensor: tf.Tensor


def as_view(value: Any) -> np.ndarray:
    """A read-only array in a tensor's own memory, which a checkpoint is saved from with no further copy.

    It is safe to keep: TensorFlow gives a variable new memory before it updates one that is still being read.
    """
    with tf.device("CPU:0"):
        tensor = tf.identity(value)
    view = np.asarray(memoryview(tensor)).view(_View)
    view.tensor = tensor
    return view


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """The tensor behind an `as_view`; of any other array, a copy."""
    return array.tensor if hasattr(array, "tensor") else tf.constant(array)


def write_variables(variables: dict[str, tf.Variable], state: State) -> None:
    for key in variables.keys() & state.keys():
        for copy in _copies(variables[key]):
            copy.assign(state[key])


def _copies(variable: Any) -> tuple[tf.Variable, ...]:
    return tuple(variable.values) if isinstance(variable, tf.distribute.DistributedValues) else (variable,)


def _tensorflow_variable(weight: Any) -> tf.Variable:
    """Keras 3 wraps every variable, and Keras 2 those that it casts."""
    return getattr(weight, "_variable", weight) if isinstance(weight, tf.Variable) else weight.value


def _leaves(layer: Any) -> Iterator[Any]:
    for inner in getattr(layer, "layers", ()):
        yield from _leaves(inner)
    covered = {id(weight) for inner in getattr(layer, "layers", ()) for weight in inner.weights}
    if any(id(weight) not in covered for weight in layer.weights):
        yield layer


def _has_rank(values: Any, rank: int | None) -> bool:
    """With `rank` None, any rank but 0."""
    if not isinstance(values, dict) or not values or not all(map(tf.is_tensor, values.values())):
        return False
    return all(value.shape.rank != 0 if rank is None else value.shape.rank == rank for value in values.values())
