"""Every kind of model gives the same weights on every engine, stack and number of replicas."""

import json
import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from configs.loader import load_config
from pipeline.dataset import Dataset
from tests.support.commands import (
    ENGINES,
    ONE_ENGINE,
    finish,
    free_port,
    has_estimator,
    needs_estimator,
    start_many,
    task,
)
from tests.support.tiny import (
    CONFIGS,
    KINDS,
    KINDS_AND_ENGINES,
    ON_EVERY_ENGINE,
    STEPS,
    assert_close,
    assert_identical,
    state,
)
from trainer.inputs import batches
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream
from trainer.learning.built_model import read_variables, write_variables
from trainer.learning.learner import Learner

OTHER_PYTHON = os.environ.get("SHARDLINE_OTHER_PYTHON")
LARGE = ("pix2pix", "convnet")  # Their steps are slow to trace.
SMALL_KINDS_IN_CI = [
    pytest.param(*k.values, marks=[*k.marks, *[pytest.mark.full] * (k.values[0] in LARGE)]) for k in KINDS
]
WITHOUT_BATCH_NORM = [kind for kind in CONFIGS if kind != "fast_convnet"]
GROUPS = [ON_EVERY_ENGINE, pytest.param([k for k in CONFIGS if k not in ON_EVERY_ENGINE], marks=pytest.mark.full)]


def weights(model_dir):
    return {key: value for key, value in state(model_dir).items() if key.startswith("weights/")}


def in_shares(tiny, kind, replicas):
    """What replicas should give, worked out with no strategy: each normalises its own share of the batch, and they
    move by the mean of their gradients and of their statistics."""
    dataset = Dataset.open(tiny.data(kind))
    recipe = Recipe(load_config(str(tiny.config(kind))), dataset.schema, 8, dataset.count("train"))
    keras.utils.set_random_seed(recipe.config.seed)
    learner = Learner(recipe, on_cpu=True)
    sample = batches.to_floats(next(batches.in_batches(dataset, "train", 1000)), dataset.schema)
    learner.built.model.initialize({name: value.numpy() for name, value in sample.items()})
    moving = {key: variable for key, variable in learner.built.variables.items() if "/moving_" in key}
    gradients, apply = (tf.function(part, autograph=False) for part in (learner.gradients, learner.apply))
    size = 8 // replicas
    for batch in training_stream(dataset, recipe, 0).take(STEPS):
        before, results = read_variables(moving), []
        for first in range(0, 8, size):
            write_variables(moving, before)
            share = {name: value[first : first + size] for name, value in batch.items()}
            results.append((gradients(share), read_variables(moving)))
        step, statistics = tf.nest.map_structure(lambda *values: tf.reduce_mean(tf.stack(values), 0), *results)
        write_variables(moving, statistics)
        apply(*step)
    return read_variables(learner.built.variables)


@pytest.mark.slow
@needs_estimator
@pytest.mark.parametrize("kind", SMALL_KINDS_IN_CI)
def test_both_engines_give_the_same_weights(tiny, kind):
    assert_close(state(tiny.finished(kind, "estimator")), state(tiny.finished(kind, "strategy")))


@pytest.mark.parametrize(("kind", "engine"), KINDS_AND_ENGINES)
def test_a_resumed_run_is_bit_identical_whatever_the_loop_length(tiny, kind, engine):
    tiny.train(kind, "run", "--set=runtime.steps_per_call=5", steps=7, engine=engine).succeeded()
    early = state("run")
    assert early["global_step"] == 7
    resumed = task("--model_dir=run", "--mode=train", f"--train_steps={STEPS}", f"--engine={engine}").succeeded()
    assert "Resuming from step 7" in resumed.text
    assert f"Engine: {engine}. Devices: CPU." in resumed.text
    final = state("run")
    assert_identical(final, state(tiny.finished(kind, engine)))
    # Else the comparisons in this file would hold for a model that never moved.
    assert max(np.abs(final[key] - early[key]).max() for key in final if key.startswith("weights/")) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("autoencoder", marks=pytest.mark.xdist_group("autoencoder")),
        pytest.param("pix2pix", marks=[pytest.mark.xdist_group("pix2pix"), pytest.mark.full]),
    ],
)
def test_a_streamed_run_resumes_exactly_and_matches_one_in_memory(tiny, kind, engine, monkeypatch):
    in_memory = state(tiny.finished(kind, engine))
    monkeypatch.delattr("trainer.engines.loops.ResidentData")
    for folder, steps in (("resumed", 9), ("resumed", STEPS), ("unbroken", STEPS)):
        tiny.train(kind, folder, "--set=runtime.memory_megabytes=0", steps=steps, engine=engine).succeeded()
    assert_identical(state("resumed"), state("unbroken"))
    # Later TensorFlows round the two graphs differently, by about 1e-7.
    (assert_identical if has_estimator() else assert_close)(state("resumed"), in_memory)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SMALL_KINDS_IN_CI)
def test_eight_replicas_match_one_device(tiny, kind):
    outcome = tiny.train(kind, "run", "--set=runtime.cpu_replicas=8").succeeded()
    assert "8 CPU replicas" in outcome.text
    if kind in WITHOUT_BATCH_NORM:
        assert_close(state("run"), state(tiny.finished(kind)))
    else:
        assert_close(weights("run"), in_shares(tiny, kind, 8))


@pytest.mark.full
def test_moving_statistics_follow_the_whole_batch_and_resume_exactly(tiny):
    """What the first normalisation is given does not depend on the shares, so its mean must be one device's."""
    for folder, replicas, steps in (("one", 1, 1), ("resumed", 8, 1)):
        tiny.train("fast_convnet", folder, f"--set=runtime.cpu_replicas={replicas}", steps=steps).succeeded()
    first = min(key for key in state("one") if key.endswith("moving_mean"))
    assert np.abs(state("one")[first]).max() > 0.01
    np.testing.assert_allclose(state("resumed")[first], state("one")[first], atol=1e-5)
    for folder in ("resumed", "unbroken"):
        tiny.train("fast_convnet", folder, "--set=runtime.cpu_replicas=8", steps=4).succeeded()
    assert_identical(state("resumed"), state("unbroken"))


@pytest.mark.slow
@pytest.mark.xdist_group("autoencoder")
def test_eight_replicas_evaluate_as_one_does(tiny):
    shutil.copytree(tiny.finished("autoencoder"), "run")
    results = []
    for replicas in (1, 8):
        task(
            "--model_dir=run", "--mode=eval", "--engine=strategy", f"--set=runtime.cpu_replicas={replicas}"
        ).succeeded()
        with open("run/metrics.json") as file:
            results.append(json.load(file)["metrics"])
    assert results[1] == pytest.approx(results[0], rel=1e-5)


def cluster(ports, index):
    settings = {
        "cluster": {"worker": [f"127.0.0.1:{port}" for port in ports]},
        "task": {"type": "worker", "index": index},
    }
    return {"TF_CONFIG": json.dumps(settings)}


@pytest.mark.slow
@pytest.mark.parametrize("kinds", GROUPS)
def test_two_workers_match_one_device_and_only_the_chief_writes(tiny, kinds, tmp_path):
    ports = [free_port(), free_port()]
    workers = [
        start_many([tiny.flags(kind, f"worker{index}/{kind}") for kind in kinds], environment=cluster(ports, index))
        for index in range(2)
    ]
    for worker in workers:
        assert "2 CPU replicas" in finish(worker).succeeded().text
    assert not (tmp_path / "worker1").exists()
    for kind in kinds:
        if kind in WITHOUT_BATCH_NORM:
            assert_close(state(f"worker0/{kind}"), state(tiny.finished(kind)))
        else:
            assert_close(weights(f"worker0/{kind}"), in_shares(tiny, kind, 2))


@pytest.mark.slow
@pytest.mark.skipif(not OTHER_PYTHON, reason="SHARDLINE_OTHER_PYTHON names no Python with the current stack")
@needs_estimator
@pytest.mark.parametrize("kinds", GROUPS)
def test_a_run_moves_to_the_current_stack_and_back(tiny, kinds):
    for kind in kinds:
        tiny.train(kind, kind, steps=6, engine="estimator").succeeded()
    there = finish(start_many([tiny.flags(kind, kind, steps=13) for kind in kinds], python=OTHER_PYTHON))
    assert there.succeeded().text.count("Resuming from step 6") == len(kinds)
    for kind in kinds:
        assert "Resuming from step 13" in tiny.train(kind, kind, engine="estimator").succeeded().text
        assert_close(state(kind), state(tiny.finished(kind, "estimator")))


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
@pytest.mark.parametrize("engine", ONE_ENGINE)
def test_bfloat16_computes_differently_but_keeps_float32_weights(tiny, engine):
    tiny.train("pix2pix", "run", "--set=runtime.precision=bfloat16", engine=engine).succeeded()
    mixed, plain = state("run"), state(tiny.finished("pix2pix", engine))
    keys = [key for key in plain if key.startswith("weights/")]
    assert {mixed[key].dtype for key in keys} == {np.dtype("float32")}
    assert 1e-6 < np.mean([np.abs(mixed[key] - plain[key]).mean() for key in keys]) < 5e-3


@pytest.mark.parametrize("engine", ENGINES)
def test_it_runs_exactly_the_steps_asked_for(tiny, engine):
    flags = ["--set=runtime.steps_per_call=1000", "--set=train.log_every=1000", "--set=schedule.total_steps=9000"]
    tiny.train("times_table", "run", *flags, steps=2503, engine=engine).succeeded()
    assert state("run")["global_step"] == 2503
