"""One training step, and the variables that it changes. Every engine runs `gradients`, averages, then runs `apply`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from trainer.inputs.recipe import Recipe
from trainer.kernels import cpu_convolutions, ordered_sums
from trainer.learning.averaging import WeightAverage
from trainer.learning.built_model import MAX_LOSSES, BuiltModel, write_variables
from trainer.learning.checkpoints import NOTES, STEP_KEY
from trainer.learning.loss_scale import LossScale
from trainer.learning.optimizers import WeightGroup, rate_factor, zero_variable
from trainer.model import Tensors

Gradients = list[list[tf.Tensor]]  # By weight group, then by weight.

# Each loss's sum since the last log line, and at the end the number of steps in those sums. They run on
# through calls and restarts, so that how the steps were divided changes no logged digit.
LOSS_SUMS_KEY = NOTES + "loss_sums"


class Report(NamedTuple):
    """Where one call of an engine ended."""

    step: int
    loss_sums: dict[str, float]  # Since the last multiple of train.log_every.
    diverged_at: int  # The first step with a non-finite loss, counting from 1; 0 if there was none.
    summed_steps: int = 1
    skipped_steps: int = 0  # In the whole run, because float16 overflowed.


class Learner:
    def __init__(self, recipe: Recipe, step: tf.Variable | None = None, *, on_cpu: bool = False) -> None:
        config = recipe.config
        self.recipe, self._on_cpu = recipe, on_cpu
        self.built = BuiltModel(config, recipe.schema, config.runtime.precision)
        self.groups = [
            WeightGroup(name, config.optimizers[name], loss, weights) for name, loss, weights in self.built.groups
        ]
        self.step = zero_variable((), tf.int64, STEP_KEY) if step is None else step
        self.schedule_end = zero_variable((), tf.int64, "schedule_end")  # Read only under a time limit.
        self.loss_names: list[str] = []  # Known once the step has been traced.
        self._loss_sums = zero_variable((MAX_LOSSES + 1,), tf.float32, "loss_sums")
        self._diverged_at = zero_variable((), tf.int64, "diverged_at")
        self._average = WeightAverage(self.built.variables, config.train.average_decay)
        self._loss_scale = LossScale() if config.runtime.precision == "float16" else None
        self.state_variables = {
            **self.built.variables,
            **{key: slot for group in self.groups for key, slot in group.keyed_slots().items()},
            **self._average.variables,
            **(self._loss_scale.variables if self._loss_scale else {}),
            LOSS_SUMS_KEY: self._loss_sums,
            STEP_KEY: self.step,
        }

    def train_step(self, batch: Tensors) -> None:
        self.apply(*self.gradients(batch))

    def gradients(self, batch: Tensors) -> tuple[tf.Tensor, Gradients]:
        """One replica's losses, and every gradient from the weights as they were before the step."""
        parts = self.recipe.config.train.accumulate
        return self._one_pass(batch) if parts == 1 else self._accumulated(batch, parts)

    def apply(self, losses: tf.Tensor, gradients: Gradients) -> None:
        """Takes losses and gradients that are already averaged over the replicas."""

        def update() -> None:
            step = tf.convert_to_tensor(self.step)
            factor = self._rate_factor(step)
            for group, group_gradients in zip(self.groups, self._clipped(gradients), strict=True):
                group.apply(group_gradients, step, factor)

        if self._loss_scale:
            tf.cond(self._loss_scale.adjust(tf.nest.flatten(gradients)), update, lambda: None)
        else:
            update()
        self._average.update(tf.convert_to_tensor(self.step))
        step = self.step + 1
        is_first_bad = tf.equal(self._diverged_at, 0) & ~tf.reduce_all(tf.math.is_finite(losses))
        self._diverged_at.assign(tf.where(is_first_bad, step, self._diverged_at))
        self._loss_sums.assign_add(tf.concat([_padded(losses), [1.0]], 0))
        self.step.assign(step)

    def end_schedule_at(self, step: int) -> None:
        """Fits the rate's schedule into fewer steps, as train.max_minutes asks. Eager code calls it between calls."""
        write_variables({"end": self.schedule_end}, {"end": np.asarray(step, np.int64)})

    def report_taker(self) -> Callable[[], list[tf.Tensor]]:
        """A function that reads what `to_report` needs, and at a log line starts the loss sums again."""
        skipped = [self._loss_scale.skipped_steps] if self._loss_scale else []

        def take() -> list[tf.Tensor]:
            values = [tf.convert_to_tensor(v) for v in (self.step, self._loss_sums, self._diverged_at, *skipped)]
            is_logged = tf.equal(values[0] % self.recipe.config.train.log_every, 0)
            self._loss_sums.assign(tf.where(is_logged, 0.0, values[1]))
            return values

        return tf.function(take, autograph=False).get_concrete_function()  # type: ignore[no-any-return]

    def to_report(self, values: list[np.ndarray]) -> Report:
        step, sums, diverged_at, *skipped = (np.asarray(value).tolist() for value in values)
        return Report(step, dict(zip(self.loss_names, sums, strict=False)), diverged_at, int(sums[-1]), *skipped)

    def _rate_factor(self, step: tf.Tensor) -> tf.Tensor:
        config, total_steps = self.recipe.config, self.recipe.total_steps
        factor = rate_factor(config.schedule, total_steps, step)
        if config.train.max_minutes:
            end = tf.convert_to_tensor(self.schedule_end)
            factor = tf.where((end > 0) & (end < total_steps), rate_factor(config.schedule, end, step), factor)
        return factor

    def _one_pass(self, batch: Tensors) -> tuple[tf.Tensor, Gradients]:
        with tf.GradientTape(persistent=True) as tape, cpu_convolutions.allowed(self._on_cpu):
            losses = self.built.losses(batch)
        self.loss_names = list(losses)
        scale = self._loss_scale.value() if self._loss_scale else None
        found = {}
        for loss, keys in self._keys_by_loss().items():
            weights = {key: self.built.variables[key] for key in keys}
            with ordered_sums.in_gradients(self._on_cpu):
                found.update(tape.gradient(losses[loss], weights, output_gradients=scale))
        if unused := [key for key, gradient in found.items() if gradient is None]:
            raise InputError(
                f"{unused[0]} has no effect on its loss. Use it in losses(), or leave it out of updates()."
            )
        gradients = [[tf.convert_to_tensor(found[key]) for key in group.weights] for group in self.groups]
        if scale is not None:
            gradients = tf.nest.map_structure(lambda gradient: gradient / scale, gradients)
        return tf.stack(list(losses.values())), gradients

    def _accumulated(self, batch: Tensors, parts: int) -> tuple[tf.Tensor, Gradients]:
        """The mean over equal parts of the batch. A loop, and no unrolling, holds one part's activations at a time."""
        size = batch["key"].shape[0]
        if size % parts:
            nearest = max(count for count in range(1, min(parts, size) + 1) if size % count == 0)
            raise InputError(
                f"A replica's batch of {size} does not divide into train.accumulate={parts} parts. "
                f"Use --set=train.accumulate={nearest}, or another train.batch_size."
            )
        # Labels and keys are cut as uint32, since a GPU would hand int32 to the host for that.
        bits = {name: tf.bitcast(v, tf.uint32) if v.dtype == tf.int32 else v for name, v in batch.items()}
        split = {name: tf.reshape(value, (parts, size // parts, *value.shape[1:])) for name, value in bits.items()}

        def add_part(index: tf.Tensor, sums: Any) -> Any:
            part = {name: value[index] for name, value in split.items()}
            part |= {name: tf.bitcast(part[name], tf.int32) for name in part if batch[name].dtype == tf.int32}
            losses, gradients = self._one_pass(part)
            return index + 1, tf.nest.map_structure(tf.add, sums, (_padded(losses), gradients))

        zeros = [[tf.zeros(weight.shape) for weight in group.weights.values()] for group in self.groups]
        start = (0, (tf.zeros(MAX_LOSSES), zeros))
        _, sums = tf.while_loop(lambda index, _: index < parts, add_part, start, parallel_iterations=1)
        losses, gradients = tf.nest.map_structure(lambda total: total / parts, sums)
        return losses[: len(self.loss_names)], gradients

    def _clipped(self, gradients: Gradients) -> Gradients:
        """Each loss's whole gradient on its own, so that a discriminator's spike does not slow its generator."""
        limit = self.recipe.config.train.clip_norm
        if limit is None:
            return gradients
        found = dict(zip((key for g in self.groups for key in g.weights), tf.nest.flatten(gradients), strict=True))
        for keys in self._keys_by_loss().values():
            found.update(zip(keys, tf.clip_by_global_norm([found[key] for key in keys], limit)[0], strict=True))
        return [[found[key] for key in group.weights] for group in self.groups]

    def _keys_by_loss(self) -> dict[str, list[str]]:
        losses = dict.fromkeys(group.loss for group in self.groups)
        return {loss: [key for group in self.groups if group.loss == loss for key in group.weights] for loss in losses}


def _padded(losses: tf.Tensor) -> tf.Tensor:
    return tf.pad(losses, [(0, MAX_LOSSES - losses.shape[0])])
