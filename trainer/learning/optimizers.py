"""Optimizers as small update rules with named slots. No stock family runs under both engines."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from configs.schema import Optimizer, Schedule

NEWTON_SCHULZ_STEPS = 3
# Keller Jordan's quintic: it drives every singular value towards 1 as fast as it can, not exactly to 1.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Step(NamedTuple):
    """What a rule knows of the moment: its settings, the scheduled rate, and the 1-based count as a float."""

    settings: Optimizer
    rate: tf.Tensor
    count: tf.Tensor


class Rule(NamedTuple):
    slot_names: tuple[str, ...]
    apply: Callable[..., None]  # (step, weight, gradient, *slots)


def _adam(step: Step, weight: tf.Variable, gradient: tf.Tensor, mean: tf.Variable, square: tf.Variable) -> None:
    settings = step.settings
    # One fused kernel passes over memory once, where separate ops would pass ten times.
    tf.raw_ops.ResourceApplyAdam(
        var=weight.handle,
        m=mean.handle,
        v=square.handle,
        beta1_power=settings.beta_1**step.count,
        beta2_power=settings.beta_2**step.count,
        lr=step.rate,
        beta1=settings.beta_1,
        beta2=settings.beta_2,
        epsilon=settings.epsilon,
        grad=gradient,
    )


def _rmsprop(step: Step, weight: tf.Variable, gradient: tf.Tensor, square: tf.Variable) -> None:
    average = step.settings.rho * square + (1 - step.settings.rho) * tf.square(gradient)
    square.assign(average)
    weight.assign_sub(step.rate * gradient * tf.math.rsqrt(average + step.settings.epsilon))


def _sgd(step: Step, weight: tf.Variable, gradient: tf.Tensor, velocity: tf.Variable) -> None:
    """With Nesterov momentum."""
    new_velocity = step.settings.momentum * velocity - step.rate * gradient
    velocity.assign(new_velocity)
    weight.assign_add(step.settings.momentum * new_velocity - step.rate * gradient)


def _muon(step: Step, weight: tf.Variable, gradient: tf.Tensor, velocity: tf.Variable) -> None:
    """Orthogonalised Nesterov momentum, for kernels that a normalisation follows.

    Such a kernel's size changes nothing but its effective rate, so it is held at one per output.
    """
    outputs = weight.shape[-1]
    new_velocity = step.settings.momentum * velocity + gradient
    velocity.assign(new_velocity)
    direction = orthogonalize(tf.reshape(gradient + step.settings.momentum * new_velocity, (-1, outputs)))
    held = weight * (outputs**0.5 / (tf.norm(weight) + step.settings.epsilon))
    weight.assign(held - step.rate * tf.reshape(direction, weight.shape))


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape[0] < matrix.shape[1]:  # The Gram matrix of the shorter side is cheaper.
        return tf.transpose(orthogonalize(tf.transpose(matrix)))
    first, third, fifth = NEWTON_SCHULZ_COEFFICIENTS
    matrix /= tf.norm(matrix) + 1e-12
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = first * matrix + matrix @ (third * gram + fifth * (gram @ gram))
    return matrix


RULES = {
    "adam": Rule(("mean", "square"), _adam),
    "rmsprop": Rule(("square",), _rmsprop),
    "sgd": Rule(("velocity",), _sgd),
    "muon": Rule(("velocity",), _muon),
}


def rate_factor(schedule: Schedule, total_steps: int | tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Rises to 1 over the first `warmup_share` of the schedule, and falls to 0 over the last `decay_share`."""
    length = tf.cast(total_steps, tf.float32) if tf.is_tensor(total_steps) else total_steps
    factor = tf.constant(1.0)
    if schedule.decay_share:
        factor = tf.clip_by_value(tf.cast(total_steps - step, tf.float32) / (schedule.decay_share * length), 0, 1)
        if schedule.shape == "cosine":
            factor = tf.square(tf.sin(math.pi / 2 * factor))  # (1 - cos 2x) / 2, which would round to 0 near the end.
    if schedule.warmup_share:
        factor *= tf.minimum(tf.cast(step + 1, tf.float32) / (schedule.warmup_share * length), 1)
    return factor


class WeightGroup:
    """The weights that one optimizer moves to lower one loss, with their slots."""

    def __init__(self, name: str, settings: Optimizer, loss: str, weights: dict[str, tf.Variable]) -> None:
        self.name, self.settings, self.loss, self.weights = name, settings, loss, weights
        self.rule = RULES[settings.name]
        self.slots = {
            key: [zero_variable(weight.shape, tf.float32, slot) for slot in self.rule.slot_names]
            for key, weight in weights.items()
        }

    def keyed_slots(self) -> dict[str, tf.Variable]:
        return {
            f"slots/{key.removeprefix('weights/')}/{name}": slot
            for key, slots in self.slots.items()
            for name, slot in zip(self.rule.slot_names, slots, strict=True)
        }

    def apply(self, gradients: Iterable[tf.Tensor], step: tf.Tensor, factor: tf.Tensor) -> None:
        """Call it inside a tf.function, which keeps the reads and writes of each variable in order."""
        now = Step(self.settings, self.settings.learning_rate * factor, tf.cast(step + 1, tf.float32))
        for (key, weight), gradient in zip(self.weights.items(), gradients, strict=True):
            if self.settings.weight_decay:
                weight.assign_sub(weight * (self.settings.weight_decay * now.rate))
            self.rule.apply(now, weight, gradient, *self.slots[key])


def zero_variable(shape: Any, dtype: tf.DType, name: str) -> tf.Variable:
    # A callable, because a variable made inside TPUEstimator's loop cannot be given a tensor.
    return tf.Variable(lambda: tf.zeros(shape, dtype), trainable=False, dtype=dtype, name=name)
