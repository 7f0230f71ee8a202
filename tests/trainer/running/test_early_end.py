"""train.patience and train.max_minutes end a run as finished, and raising them goes on."""

import json
import types
from pathlib import Path

import numpy as np
import pytest

from configs.loader import load_config
from pipeline.artifacts import stopping
from pipeline.artifacts.history import History
from pipeline.artifacts.saved_run import SavedRun, checkpoint_steps
from tests.support.commands import ENGINES, finish, free_port, start, task
from tests.support.tiny import assert_identical, state
from tests.trainer.running.features import UNCOMPILED
from trainer.evaluating.evaluation import Evaluator
from trainer.running import early_end
from trainer.running.supervisor import Supervisor

pytestmark = pytest.mark.xdist_group("times_table")
WITH_VAL = ["--set=data.val_fraction=0.2", "--set=train.evaluate_every=3", "--mode=train", UNCOMPILED]


def rank_by_step(monkeypatch, ranks):
    """`ranks` holds a rank and a tie break for some steps; the others are worse."""
    evaluate = Evaluator.evaluate

    def ranked(self, step, *arguments, **options):
        rank, tie_break = ranks.get(step, (9, None))
        return evaluate(self, step, *arguments, **options)._replace(rank=rank, tie_break=tie_break)

    monkeypatch.setattr(Evaluator, "evaluate", ranked)


def ended_at(folder):
    return stopping.ended_at(folder, SavedRun.find(folder).config)


@pytest.fixture
def second_a_step(monkeypatch):
    """The limit's clock moves only with the steps."""
    now, after_call = [0], Supervisor.after_call

    def timed(self, report, read_state):
        now[0] += report.step - self.step
        after_call(self, report, read_state)

    monkeypatch.setattr(Supervisor, "after_call", timed)
    monkeypatch.setattr(early_end, "time", types.SimpleNamespace(monotonic=lambda: now[0]))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_patience_ends_at_one_step_however_the_run_was_broken_up(tiny, engine, monkeypatch):
    # Step 6 wins by its tie break alone. Step 13 is evaluated only by a run that stops there.
    rank_by_step(monkeypatch, {3: (1, 0.5), 6: (1, 0.4), 9: (1, 0.4), 13: (0, None)})

    def train(folder, patience, steps=24):
        flags = [f"--set=train={{patience: {patience}, keep_checkpoints: 2}}", f"--train_steps={steps}"]
        config = f"--config={tiny.config('times_table')}"
        return task(config, f"--model_dir={folder}", f"--engine={engine}", *WITH_VAL, *flags).succeeded().text

    assert "Training ends at step 12 of 24: train.patience=2" in train("run", 2)
    assert "Training ends at step 12 of 24" in train("run", 2)
    assert ended_at("run") == checkpoint_steps("run")[-1] == 12
    assert stopping.ended_at("run", load_config("times_table", ["train.patience=3"])) is None
    train("run", 4, steps=13)
    assert ended_at("run") is None
    train("run", 4)
    train("unbroken", 4)
    assert ended_at("run") == ended_at("unbroken") == 18
    assert checkpoint_steps("run") == checkpoint_steps("unbroken") == [6, 15, 18]
    assert_identical(state("run"), state("unbroken"))
    assert Path("run/history.json").read_text() == Path("unbroken/history.json").read_text()


def test_keys_that_can_do_nothing_say_so(tiny):
    flags = ["--set=train={patience: 1, evaluate_every: 5}", "--set=schedule={shape: cosine, decay_share: 0}"]
    text = tiny.train("times_table", "run", UNCOMPILED, *flags).succeeded().text
    assert "train.patience does nothing here: it needs val" in text
    assert "schedule.shape does nothing" in text
    assert checkpoint_steps("run")[-1] == 20


@pytest.mark.usefixtures("second_a_step")
def test_time_counts_across_restarts_and_ends_in_an_export(tiny):
    def train(minutes, steps=1000, mode="train"):
        flags = [f"--set=train.max_minutes={minutes}", "--set=schedule.total_steps=1000"]
        return tiny.train("times_table", "run", UNCOMPILED, *flags, steps=steps, mode=mode).succeeded().text

    train(0.25, steps=7)
    assert ended_at("run") is None
    assert "Training ends at step 15 of 1000: its time" in train(0.25, mode="all")
    assert json.loads(Path("run/export/1/assets.extra/shardline.json").read_text())["step"] == 15
    assert History.until("run").losses[-1]["step"] == 15
    train(0.25)
    assert ended_at("run") == 15
    train(0.5)
    assert ended_at("run") == 30


@pytest.mark.slow
@pytest.mark.usefixtures("second_a_step")
@pytest.mark.parametrize("engine", ENGINES)
def test_the_rate_decays_to_where_the_time_ends_and_ample_time_changes_nothing(tiny, engine):
    flags = ["--set=train.max_minutes=0.4", "--set=schedule.total_steps=1000", "--set=runtime.steps_per_call=1"]
    tiny.train("times_table", "short", *flags, steps=1000, engine=engine).succeeded()
    tiny.train("times_table", "planned", "--set=train.max_minutes=60", steps=24, engine=engine).succeeded()
    short, planned = state("short"), state("planned")
    for key in planned:
        np.testing.assert_allclose(short[key], planned[key], rtol=1e-5, atol=1e-6, err_msg=key)
    tiny.train("times_table", "ample", "--set=train.max_minutes=60", engine=engine).succeeded()
    assert_identical(state("ample"), state(tiny.finished("times_table", engine)))


@pytest.mark.full
def test_every_worker_exits_0_when_the_chiefs_time_is_up(tiny):
    limits = ["--set=train.max_minutes=0.05", "--set=schedule={total_steps: 2000000000, decay_share: 1}"]
    flags = tiny.flags("times_table", "run", *limits, steps=2 * 10**9)
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    settings = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]
    for worker in [start("trainer.task", *flags, environment={"TF_CONFIG": json.dumps(own)}) for own in settings]:
        finish(worker).succeeded()
    assert ended_at("run") == checkpoint_steps("run")[-1]
