"""The optional parts of the step, each against the same sum done by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from configs.errors import InputError
from configs.loader import load_config
from tests.support.schemas import schema_for
from tests.trainer.running.features import EVERY_FEATURE
from trainer.inputs.recipe import Recipe
from trainer.kernels import placement
from trainer.learning import loss_scale
from trainer.learning.learner import Learner
from trainer.running.gpu_readiness import TracedStep

PLAIN_DESCENT = "optimizers.main={name: sgd, momentum: 0, learning_rate: 0.01}"
FACTORS = np.random.default_rng(0).integers(1, 10, (12, 2)).astype(np.float32)
BATCH = {
    "input": tf.constant(FACTORS),
    "target": tf.constant(FACTORS.prod(axis=1, keepdims=True)),
    "key": tf.range(12),
}


def learner_with(*overrides):
    config = load_config("times_table", [PLAIN_DESCENT, "model.width=4", *overrides])
    keras.utils.set_random_seed(0)
    return Learner(Recipe(config, schema_for(config.data), batch_size=12))


def flat(learner, prefix="weights/"):
    return np.concatenate([v.numpy().ravel() for key, v in learner.state_variables.items() if key.startswith(prefix)])


def move(learner, batch=BATCH):
    before = flat(learner)
    learner.train_step(batch)
    return flat(learner) - before


def test_accumulating_parts_takes_the_step_of_the_whole_batch():
    whole, in_parts = learner_with(), learner_with("train.accumulate=3")
    sizes, losses = [], in_parts.built.losses
    in_parts.built.losses = lambda batch: sizes.append(batch["input"].shape[0]) or losses(batch)
    np.testing.assert_allclose(in_parts.gradients(BATCH)[0], whole.gradients(BATCH)[0], rtol=1e-6)
    assert sizes == [4, 4, 4]
    np.testing.assert_allclose(move(in_parts), move(whole), atol=1e-5)
    with pytest.raises(InputError, match=r"batch of 12 does not divide.*train.accumulate=4,"):
        move(learner_with("train.accumulate=5"))


def test_clipping_shortens_a_long_gradient_and_leaves_a_short_one():
    free = move(learner_with())
    assert np.linalg.norm(free) > 0.2
    np.testing.assert_allclose(move(learner_with("train.clip_norm=2")), 0.02 * free / np.linalg.norm(free), atol=1e-6)
    np.testing.assert_allclose(move(learner_with("train.clip_norm=1e6")), free, atol=1e-6)


def test_the_average_starts_at_the_first_step_and_its_decay_ramps_up():
    learner, expected = learner_with("train.average_decay=0.25"), np.nan
    for decay in (0, 1 / 10, 2 / 11, 0.25, 0.25, 0.25):
        learner.train_step(BATCH)
        expected = decay * expected + (1 - decay) * flat(learner) if decay else flat(learner)
        np.testing.assert_allclose(flat(learner, "average/"), expected, atol=1e-5)
    assert np.abs(expected - flat(learner)).max() > 1e-2


def test_a_shortened_schedule_decays_to_its_own_end():
    flags = ["schedule={total_steps: 1000, decay_share: 1}", "train.max_minutes=1"]
    free, hurried = move(learner_with()), learner_with(*flags)
    hurried.step.assign(6)
    hurried.end_schedule_at(8)
    np.testing.assert_allclose(move(hurried), free / 4, atol=1e-6)


def test_float16_skips_overflows_until_the_scale_fits_and_then_doubles_it(monkeypatch):
    monkeypatch.setattr(loss_scale, "STEPS_BEFORE_DOUBLING", 1)
    learner, skipped = learner_with("runtime.precision=float16"), 0
    while not (moved := move(learner)).any():
        skipped += 1
        assert flat(learner, "loss_scale/").tolist() == [2 ** (15 - skipped), 0, skipped]
        assert not flat(learner, "slots/").any()
    assert skipped > 2
    assert learner.step.numpy() == skipped + 1
    assert flat(learner, "loss_scale/scale") == 2 ** (16 - skipped)
    np.testing.assert_allclose(moved, move(learner_with()), atol=5e-3)


def test_the_scale_saves_gradients_that_float16_would_round_to_zero():
    def tiny_gradient(learner):
        losses = learner.built.losses
        learner.built.losses = lambda batch: {"loss": losses(batch)["loss"] * 1e-10}
        return learner.gradients(BATCH)[1][0][0].numpy()

    expected = tiny_gradient(learner_with())
    assert not expected.astype(np.float16).any()
    found = tiny_gradient(learner_with("runtime.precision=float16"))
    np.testing.assert_allclose(found, expected, atol=0.05 * np.abs(expected).max())


def test_gradients_that_no_scale_makes_finite_are_not_skipped_for_ever():
    learner = learner_with("runtime.precision=float16")
    losses, gradients = learner.gradients(BATCH)
    for _ in range(16):
        assert np.isfinite(flat(learner)).all()
        learner.apply(losses, tf.nest.map_structure(lambda gradient: gradient * np.nan, gradients))
    assert np.isnan(flat(learner)).all()


@pytest.mark.skipif(not placement.has_gpu_kernels(), reason="this TensorFlow is built without CUDA")
@pytest.mark.parametrize(("precision", "waits"), [("float32", 0), ("float16", 1)])
def test_on_a_gpu_only_the_choice_to_skip_a_step_involves_the_host(precision, waits):
    features = [flag.removeprefix("--set=") for flag in EVERY_FEATURE]
    more = ["train.max_minutes=1", "schedule.decay_share=1", "model.widths=[4]", f"runtime.precision={precision}"]
    config = load_config("mnist_autoencoder", [*features, *more])
    obstacles = TracedStep(config, schema_for(config.data, classes="ab")).obstacles()
    assert ["the host waits for the GPU" in line for line in obstacles] == [True] * waits, obstacles
