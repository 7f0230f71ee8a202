import keras
import numpy as np
import pytest
import tensorflow as tf

from configs.schema import Optimizer, Schedule
from tests.references import cases
from trainer.learning.optimizers import WeightGroup, orthogonalize, rate_factor

PEERS = {
    "adam": ({"beta_1": 0.5}, lambda: keras.optimizers.Adam(0.01, beta_1=0.5)),
    "rmsprop": ({}, lambda: keras.optimizers.RMSprop(0.01)),
    "sgd": ({"weight_decay": 0.1}, lambda: keras.optimizers.SGD(0.01, 0.9, nesterov=True, weight_decay=0.1)),
}


@pytest.mark.parametrize("name", PEERS)
def test_a_rule_matches_keras(name):
    random = np.random.default_rng(0)
    start = random.normal(size=(4, 3)).astype(np.float32)
    ours, theirs = tf.Variable(start), tf.Variable(start)
    group = WeightGroup("main", Optimizer(name=name, learning_rate=0.01, **PEERS[name][0]), "loss", {"w": ours})
    peer = PEERS[name][1]()
    for step in range(10):
        # Down to 1e-5, where the place of epsilon shows.
        gradient = tf.constant(random.normal(size=(4, 3)) * [1, 1e-2, 1e-5], tf.float32)
        group.apply([gradient], tf.constant(step), tf.constant(1.0))
        peer.apply_gradients([(gradient, theirs)])
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_muon_evens_out_singular_values_and_keeps_the_directions(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    result = orthogonalize(tf.constant(left * np.linspace(1, 10, 8) @ right, tf.float32)).numpy()
    inner = left.T @ result @ right.T
    np.testing.assert_allclose(inner, np.eye(8), atol=0.35)
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-4)


def test_the_rate_is_constant_and_then_falls_to_zero():
    factors = [float(rate_factor(Schedule(decay_share=0.5), 200, tf.constant(step))) for step in (0, 100, 150, 200)]
    assert factors == [1, 1, 0.5, 0]


def test_the_rate_warms_up_and_then_follows_keras_cosine():
    schedule = Schedule(warmup_share=0.1, decay_share=0.9, shape="cosine")
    factors = [float(rate_factor(schedule, 100, tf.constant(step))) for step in range(101)]
    cosine = keras.optimizers.schedules.CosineDecay(1.0, 90)
    np.testing.assert_allclose(factors[:10], np.arange(1, 11) / 10, rtol=1e-6)
    np.testing.assert_allclose(factors[10:], [cosine(step) for step in range(91)], atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 3, 16)])
def test_muon_matches_the_same_rule_worked_through_singular_values(shape):
    """The peer multiplies no Gram matrix: an odd polynomial of a matrix is that polynomial of its singular values."""
    random = np.random.default_rng(0)
    theirs, velocity = random.normal(size=shape), np.zeros(shape)
    ours = tf.Variable(theirs, dtype=tf.float32)
    group = WeightGroup("main", Optimizer(name="muon", learning_rate=0.2, momentum=0.6), "loss", {"w": ours})
    for step in range(10):
        gradient = random.normal(size=shape)
        group.apply([tf.constant(gradient, tf.float32)], tf.constant(step), tf.constant(0.5))
        velocity = 0.6 * velocity + gradient
        left, values, right = np.linalg.svd((gradient + 0.6 * velocity).reshape(-1, shape[-1]), full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        theirs = theirs * shape[-1] ** 0.5 / np.linalg.norm(theirs) - 0.1 * (left * values @ right).reshape(shape)
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_muon_moves_as_pytorch_does():
    start, *gradients = cases.muon_steps()
    ours = tf.Variable(start)
    group = WeightGroup("main", Optimizer(name="muon", learning_rate=0.1, momentum=0.6), "loss", {"w": ours})
    for step, gradient in enumerate(gradients):
        group.apply([tf.constant(gradient)], tf.constant(step), tf.constant(1.0))
    np.testing.assert_allclose(cases.sample(ours), cases.stored("muon"), atol=4e-3)  # PyTorch iterates in bfloat16.
