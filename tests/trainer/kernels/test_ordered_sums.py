import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tests.support.devices  # noqa: F401
from tests.support.presets import shrunk
from trainer.inputs.recipe import Recipe
from trainer.inputs.training_batches import training_specs
from trainer.kernels import ordered_sums
from trainer.learning.learner import Learner
from trainer.learning.step_schema import step_schema


def unsteady_sums(function, *arguments):
    """In the optimised graph that really runs: sums of three terms or more, and oneDNN's gradient of max pooling."""
    traced = tf.function(function, autograph=False).get_concrete_function(*arguments)
    context.enable_run_metadata()
    try:
        traced(*arguments)
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    nodes = [node for function in functions for graph in function.partition_graphs for node in graph.node]
    assert nodes
    long = [node.name for node in nodes if node.op.endswith("AddN") and node.attr["N"].i > 2]
    return long + [node.name for node in nodes if node.op == "_MklNativeMaxPoolGrad"]


def gradient(values, is_ordered):
    with tf.GradientTape() as tape:
        tape.watch(values)
        loss = tf.sin(values) * tf.cos(values) * tf.exp(values) * tf.tanh(values)
    with ordered_sums.in_gradients(is_ordered):
        return tape.gradient(loss, values)


def test_gradients_keep_their_values_and_lose_their_unordered_sums():
    values = tf.linspace(-1.0, 1.0, 50)
    np.testing.assert_allclose(gradient(values, True), gradient(values, False), atol=1e-6)
    assert not unsteady_sums(lambda given: gradient(given, True), values)
    assert unsteady_sums(lambda given: gradient(given, False), values)


def pooling_gradient(pictures, is_ordered):
    with tf.GradientTape() as tape:
        tape.watch(pictures)
        loss = tf.sin(tf.nn.max_pool2d(pictures, 3, 2, "VALID"))
    with ordered_sums.in_gradients(is_ordered):
        return tape.gradient(loss, pictures)


def test_overlapping_max_pooling_keeps_its_gradient_and_always_gets_one_kernel():
    pictures = tf.constant(np.random.default_rng(0).random((2, 9, 9, 8), np.float32))
    np.testing.assert_allclose(pooling_gradient(pictures, True), pooling_gradient(pictures, False), atol=1e-6)
    assert not unsteady_sums(lambda given: pooling_gradient(given, True), pictures)
    assert unsteady_sums(lambda given: pooling_gradient(given, False), pictures)


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    ["photos_finetune", *(pytest.param(name, marks=pytest.mark.full) for name in ("masks_finetune", "facades_sharp"))],
)
def test_a_presets_step_has_no_sum_whose_order_depends_on_timing(preset):
    config = shrunk(preset)
    learner = Learner(Recipe(config, step_schema(config), 4, 100), on_cpu=True)
    batch = {name: tf.ones(spec.shape, spec.dtype) for name, spec in training_specs(learner.recipe.schema, 4).items()}
    assert unsteady_sums(learner.train_step, batch) == []
