"""Whole runs with the optional parts of the step: on each engine, across restarts and across replicas."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipeline.artifacts.saved_run import checkpoint_steps
from tests.support.commands import ENGINES, ONE_ENGINE, needs_estimator, task
from tests.support.tiny import assert_close, assert_identical, state
from tests.trainer.running.features import EVERY_FEATURE
from trainer.learning.checkpoints import chosen_state
from trainer.learning.loss_scale import FIRST_SCALE

FLOAT16 = "--set=runtime.precision=float16"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("kind", "overflows"), [("times_table", 8), pytest.param("fast_convnet", 0, marks=pytest.mark.full)]
)
def test_with_every_feature_and_float16_a_resumed_run_is_bit_identical(tiny, kind, overflows, engine):
    """The table's run is broken while its loss scale is still falling."""
    flags = [*EVERY_FEATURE, FLOAT16, "--set=schedule.total_steps=80"]
    for folder, steps in (("resumed", 3), ("resumed", 80), ("unbroken", 80)):
        tiny.train(kind, folder, *flags, steps=steps, engine=engine).succeeded()
    assert_identical(state("resumed"), state("unbroken"))
    assert Path("resumed/history.json").read_text() == Path("unbroken/history.json").read_text()
    skipped = state("resumed")["loss_scale/skipped_steps"]
    assert abs(skipped - overflows) <= 1  # Another CPU may round one sum past float16's limit.
    assert state("resumed")["loss_scale/scale"] == FIRST_SCALE / 2**skipped


@pytest.mark.full
def test_replicas_skip_the_same_steps_and_take_the_same_ones(tiny):
    for replicas in (1, 8):
        flags = [*EVERY_FEATURE, FLOAT16, "--batch_size=16", f"--set=runtime.cpu_replicas={replicas}"]
        # The parts have one size, so that their float16 sums overflow alike.
        tiny.train("times_table", f"on{replicas}", *flags, f"--set=train.accumulate={16 // replicas}").succeeded()
    assert state("on8")["loss_scale/skipped_steps"] > 0
    assert_close(state("on8"), state("on1"))


@pytest.mark.full
def test_batch_norm_is_accumulated_and_averaged_on_replicas(tiny):
    tiny.train("fast_convnet", "run", *EVERY_FEATURE, "--set=runtime.cpu_replicas=8", "--batch_size=32").succeeded()
    found = state("run")
    key = next(key for key in found if key.startswith("weights/") and key.endswith("moving_mean"))
    average = found[key.replace("weights/", "average/")]
    assert 0 < np.abs(average - found[key]).max() < np.abs(found[key]).max()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ONE_ENGINE)
def test_a_run_may_move_to_float16_and_back(tiny, engine):
    tiny.train("times_table", "run", steps=2, engine=engine).succeeded()
    text = tiny.train("times_table", "run", FLOAT16, steps=14, engine=engine).succeeded().text
    assert f"float16 overflowed in {state('run')['loss_scale/skipped_steps']} of 14 steps" in text
    tiny.train("times_table", "run", engine=engine).succeeded()
    assert state("run").keys() == state(tiny.finished("times_table")).keys()


def test_float16_still_diverges(tiny):
    outcome = tiny.train("times_table", "run", FLOAT16, "--set=optimizers.main={name: sgd, learning_rate: 1e4}")
    outcome.refused("Training diverged", "runtime.precision=float32", code=3)
    assert checkpoint_steps("run") == []


def test_evaluations_and_whatever_is_shipped_use_the_average(tiny):
    flags = ["--set=train={average_decay: 0.9, evaluate_every: 20}", "--set=optimizers.main.learning_rate=0.05"]
    tiny.train("times_table", "run", *flags).succeeded()
    stored, chosen = state("run"), chosen_state("run", "auto")
    averages = {key.replace("average/", "weights/"): v for key, v in stored.items() if key.startswith("average/")}
    assert_identical({key: value for key, value in chosen.items() if key.startswith("weights/")}, averages)

    def error(weights):
        inputs = np.array([(a, b) for a in range(1, 10) for b in range(1, 10)], np.float32)
        hidden = np.tanh(inputs @ weights["weights/table/00/kernel"] + weights["weights/table/00/bias"])
        outputs = hidden @ weights["weights/table/01/kernel"] + weights["weights/table/01/bias"]
        return pytest.approx(np.square(outputs[:, 0] - inputs.prod(axis=1)).mean(), rel=1e-4)

    in_training = json.loads(Path("run/history.json").read_text())["evaluations"][-1]["metrics"]["mse"]
    task("--model_dir=run", "--mode=eval").succeeded()
    assert json.loads(Path("run/metrics.json").read_text())["metrics"]["mse"] == error(averages)
    assert in_training == error(averages)
    assert in_training != error(stored)


@needs_estimator
def test_the_hook_feeds_frozen_weights_and_leaves_its_callers_state(tiny, monkeypatch):
    from trainer.engines.hook import SupervisorHook
    from trainer.learning.built_model import BuiltModel
    from trainer.learning.optimizers import zero_variable

    start, losses, create = BuiltModel.__init__, BuiltModel.losses, SupervisorHook.__init__
    given = []

    def with_frozen(self, *arguments, **options):
        start(self, *arguments, **options)
        self.frozen = {"frozen/factor": zero_variable((), "float32", "factor")}

    monkeypatch.setattr(BuiltModel, "__init__", with_frozen)
    monkeypatch.setattr(BuiltModel, "frozen_values", lambda _: {"frozen/factor": np.float32(7)})
    monkeypatch.setattr(
        BuiltModel, "losses", lambda s, batch: losses(s, batch) | {"seen": s.frozen["frozen/factor"] + 0}
    )
    monkeypatch.setattr(SupervisorHook, "__init__", lambda *arguments: given.append(arguments[2]) or create(*arguments))
    tiny.train("times_table", "run", engine="estimator").succeeded()
    assert json.loads(Path("run/history.json").read_text())["losses"][-1]["values"]["seen"] == 7
    assert "frozen/factor" not in state("run")
    assert "global_step" in given[0]
