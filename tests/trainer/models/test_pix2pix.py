"""The usual pix2pix mistakes, and the metrics."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from configs.loader import load_config
from tests.support.schemas import schema_for
from trainer.inputs.recipe import Recipe
from trainer.learning.built_model import BuiltModel
from trainer.learning.learner import Learner
from trainer.metrics.sliced_wasserstein import PatchDistance
from trainer.metrics.structural_similarity import structural_similarity
from trainer.randomness import example_keys

INPUTS, TARGETS = np.random.default_rng(0).random((2, 3, 32, 32, 3), np.float32)


def small(*overrides, preset="demo"):
    config = load_config(preset, ["data.size=32", "model.width=2", "model.levels=5", *overrides])
    return config, schema_for(config.data)


def batch(step=0):
    return {"input": tf.constant(INPUTS), "target": tf.constant(TARGETS), "key": example_keys(0, step, tf.range(3))}


def with_constant_networks(built, pixel, logit):
    built.model.networks = {
        "generator": lambda inputs, training: tf.fill(inputs.shape, 2.0 * pixel - 1),
        "discriminator": lambda pair, training: tf.fill((3, 2, 2, 1), logit),
    }
    return built.losses(batch())


def test_losses_use_logits_and_l1_is_l1():
    losses = with_constant_networks(BuiltModel(*small()), pixel=0.25, logit=-3.0)
    probability, error = 1 / (1 + np.exp(3)), 2 * np.abs(TARGETS - 0.25).mean()
    assert float(losses["generator_loss"]) == pytest.approx(-np.log(probability) + 100 * error, rel=1e-5)
    assert float(losses["discriminator_loss"]) == pytest.approx(-np.log(probability * (1 - probability)) / 2, rel=1e-5)


def test_the_plain_recipe_uses_squared_error_and_a_sure_discriminator_is_finite():
    losses = with_constant_networks(BuiltModel(*small(preset="facades_plain")), pixel=0.25, logit=-200.0)
    assert float(losses["generator_loss"]) == pytest.approx(200 + 400 * np.square(TARGETS - 0.25).mean(), rel=1e-5)


def test_one_step_is_one_update_of_each_network_from_the_weights_before_it():
    flags = [
        f"optimizers.{name}={{name: sgd, momentum: 0, learning_rate: 0.5}}" for name in ("generator", "discriminator")
    ]
    learner = Learner(Recipe(*small(*flags), batch_size=3))
    before = learner.built.values()
    with tf.GradientTape(persistent=True) as tape:
        losses = learner.built.losses(batch())
    gradients = {
        key: tape.gradient(losses[f"{key.split('/')[1]}_loss"], v) for key, v in learner.built.variables.items()
    }
    learner.train_step(batch())
    assert int(learner.step) == 1
    for key, value in learner.built.values().items():
        assert np.any(gradients[key]), key
        np.testing.assert_allclose(value, before[key] - 0.5 * gradients[key], atol=1e-5, err_msg=key)


def test_dropout_is_on_in_training_and_follows_the_step():
    built, without = BuiltModel(*small()), BuiltModel(*small("model.dropout=0"))
    first, again, second = (float(built.losses(batch(step))["generator_loss"]) for step in (0, 0, 1))
    assert first == again != second
    assert len({float(without.losses(batch(step))["generator_loss"]) for step in (0, 1)}) == 1


def test_a_prediction_does_not_depend_on_the_rest_of_its_batch():
    predict = BuiltModel(*small()).model.predict
    np.testing.assert_allclose(predict(INPUTS[:1])["output"], predict(INPUTS)["output"][:1], atol=1e-5)


def test_the_discriminator_of_the_paper_judges_30_by_30_patches():
    networks = BuiltModel(*small("data.size=256", "model.levels=8")).model.networks
    assert networks["discriminator"].output_shape == (None, 30, 30, 1)
    assert [type(layer).__name__ for layer in networks["generator"].layers].count("Dropout") == 3


def test_ssim_matches_tensorflows():
    similar = 0.7 * INPUTS + 0.3 * TARGETS
    np.testing.assert_allclose(structural_similarity(INPUTS, similar), tf.image.ssim(INPUTS, similar, 1), atol=1e-5)


def test_swd_prefers_the_right_texture_where_l1_prefers_blur():
    def swd(predictions):
        distance = PatchDistance(3)
        distance.add(predictions, TARGETS)
        return distance.result()

    blurred = ndimage.gaussian_filter(TARGETS, (0, 2, 2, 0))
    assert np.abs(blurred - TARGETS).mean() < np.abs(INPUTS - TARGETS).mean()
    assert swd(TARGETS) == 0 < swd(INPUTS) < swd(blurred) / 2
