"""Refuses a run whose step cannot fit in this machine's memory, which the kernel would kill without a word.

The figure is a floor, so a run that is refused could not have worked. An accelerator reports its own limit.
"""

import tensorflow as tf

from configs.errors import InputError
from pipeline.machines.capacity import usable_bytes
from trainer.inputs.recipe import Recipe
from trainer.inputs.training_batches import training_specs
from trainer.learning.built_model import BuiltModel
from trainer.learning.optimizers import RULES

_SHAPE_READERS = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike"}
_VIEWS = {"Identity", "Reshape", "Squeeze", "ExpandDims", "StopGradient"}


def check_step_fits(host: BuiltModel, recipe: Recipe, replicas: int, *, on_cpu: bool) -> None:
    recipe.check_batch_fits()
    if not on_cpu:
        return
    memory, config = usable_bytes(), recipe.config
    # The host's weights and the learner's, then a gradient and the optimizer's slots for those that train.
    fixed = 2 * sum(map(_bytes, host.variables.values())) + sum(
        (1 + len(RULES[config.optimizers[name].name].slot_names)) * sum(map(_bytes, weights.values()))
        for name, _, weights in host.groups
    )
    if fixed > memory:
        raise InputError(
            f"Training this model needs at least {_shown(fixed)} at any batch, and this machine offers "
            f"{_shown(memory)}. Lower its widths, or data.size."
        )
    size = max(1, recipe.batch_size // replicas // config.train.accumulate)
    # Tracing takes time, so it is skipped where every layer could keep a few outputs at every position.
    shape = recipe.schema.shapes[recipe.schema.input_field]
    outputs = sum(variable.shape[-1] for variable in host.variables.values() if variable.shape.rank > 1)
    if fixed + 4 * 4 * size * tf.TensorShape(shape[:-1]).num_elements() * outputs <= memory:
        return
    kept = kept_for_gradients(host, size)
    if fixed + kept > memory:
        raise InputError(
            f"A batch of {recipe.batch_size:,} needs at least {_shown(fixed + kept)}, and this machine offers "
            f"{_shown(memory)}. Lower --batch_size, to well under {recipe.batch_size * (memory - fixed) // kept:,}, "
            "or raise train.accumulate."
        )


def kept_for_gradients(host: BuiltModel, size: int) -> int:
    """The bytes of the forward pass that the backward pass reads, which are all in memory as it begins."""
    forward: set[tf.Operation] = set()

    def step(batch: dict[str, tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            losses = host.losses(batch)
        forward.update(tf.compat.v1.get_default_graph().get_operations())
        trained = [weight for _, _, weights in host.groups for weight in weights.values()]
        tape.gradient([losses[loss] for _, loss, _ in host.groups], trained)

    graph = tf.function(step, autograph=False).get_concrete_function(training_specs(host.schema, size)).graph
    backward = (op for op in graph.get_operations() if op not in forward and op.type not in _SHAPE_READERS)
    kept = {tensor.name: tensor for op in backward for tensor in map(_behind_views, op.inputs) if tensor.op in forward}
    total = sum(_bytes(t) for t in kept.values() if t.op.type != "ReadVariableOp" and t.dtype.is_floating)
    return total if host.config.runtime.precision == "float32" else total // 2


def _behind_views(tensor: tf.Tensor) -> tf.Tensor:
    return _behind_views(tensor.op.inputs[0]) if tensor.op.type in _VIEWS else tensor


def _bytes(value: tf.Tensor) -> int:
    return int((value.shape.num_elements() or 0) * value.dtype.size)


def _shown(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"
