"""Turns one replica's training step, or its frozen features, into StableHLO, the TPU compiler's input."""

import re
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_all_reduce

from configs.errors import InputError
from trainer.engines.strategy import replica_step
from trainer.inputs import training_batches
from trainer.kernels.runtime import full_precision
from trainer.learning.learner import Learner
from trainer.model import FrozenFeatureModel
from trainer.running import extraction
from trainer.running.replicated import input_spec


def lower_step(learner: Learner, batch_per_replica: int, replicas: int) -> str:
    def average(values: list[tf.Tensor]) -> list[tf.Tensor]:
        # TPUStrategy's own CrossReplicaSum lowers only on a TPU; this is the XLA op that it becomes.
        groups = [list(range(replicas))]
        return [xla_all_reduce(value, groups, "Add", "CrossReplica") / replicas for value in values]

    step = replica_step(learner, average if replicas > 1 else list)
    specs = training_batches.training_specs(learner.recipe.schema, batch_per_replica)
    # Only flat arguments may be specs, and specs spare allocating a batch that is too large.
    flat = tf.function(lambda *values: step(dict(zip(specs, values, strict=True))), jit_compile=True, autograph=False)
    return _lowered(flat, *specs.values())


def lower_features(model: FrozenFeatureModel) -> str:
    network = extraction.model_network(model, model.config.evaluate.test_time_augmentation)
    with full_precision():
        return _lowered(
            tf.function(network, jit_compile=True, autograph=False), input_spec(model.schema.input.shape, "TPU")
        )


def _lowered(function: Any, *specs: tf.TensorSpec) -> str:
    try:
        with tf.device("CPU:0"):
            text = function.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    except (tf.errors.OpError, ValueError) as error:
        unsupported = re.search(r"unsupported operations.*?: (\w+) \(", str(error), re.DOTALL)
        cause = f"the op {unsupported[1]} has no TPU kernel" if unsupported else str(error).strip().splitlines()[0]
        raise InputError(f"The step does not compile for a TPU: {cause}. Rewrite that part of the model.") from None
    return remove_copies(text)


def remove_copies(text: str) -> str:
    """StableHLO has no copy. A reshape to the same shape means the same, and the compiler drops it."""
    return re.sub(r"mhlo\.copy (%[\w#]+)[^\n]*? : (tensor<[^>]*>)", r"stablehlo.reshape \1 : (\2) -> \2", text)
