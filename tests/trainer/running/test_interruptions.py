"""A run survives whatever happens to its process, its disk and its numbers."""

import json
import os
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest

from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.files import storage
from tests.support.commands import ENGINES, finish, snapshot, start, task, wait_until
from tests.support.tiny import STEPS, assert_identical, state
from trainer.learning import checkpoints
from trainer.running.supervisor import Supervisor

pytestmark = pytest.mark.xdist_group("times_table")
ENDLESS = ["--set=schedule.total_steps=2000000000", "--set=schedule.decay_share=0", "--set=train.log_every=1000"]


def history(folder):
    return Path(folder, "history.json").read_text()


def start_endless(tiny, engine, *flags):
    process = start("trainer.task", *tiny.flags("times_table", "run", *ENDLESS, *flags, steps=2 * 10**9, engine=engine))
    wait_until(lambda: len(checkpoint_steps("run")) > 1, process)
    return process


def assert_resumes_as_if_unbroken(tiny, engine):
    last = checkpoint_steps("run")[-1]
    resumed = tiny.train("times_table", "run", *ENDLESS, steps=last + 9, engine=engine).succeeded()
    assert f"Resuming from step {last}" in resumed.text
    tiny.train("times_table", "unbroken", *ENDLESS, steps=last + 9, engine=engine).succeeded()
    assert_identical(state("run"), state("unbroken"))
    assert history("run") == history("unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_second_trainer_is_refused_and_kill_9_blocks_and_changes_nothing(tiny, engine):
    process = start_endless(tiny, engine, "--set=train.checkpoint_every=3")  # So that it is nearly always saving.
    tiny.train("times_table", "run", *ENDLESS, engine=engine).refused("Another job is writing")
    process.kill()
    process.wait()
    assert_resumes_as_if_unbroken(tiny, engine)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "number"),
    [pytest.param(ENGINES[0].values[0], signal.SIGTERM, marks=ENGINES[0].marks), ("strategy", signal.SIGINT)],
)
def test_the_clock_saves_and_a_stop_signal_saves_and_exits_75(tiny, engine, number):
    process = start_endless(
        tiny, engine, "--set=train.checkpoint_every=2000000000", "--set=train.checkpoint_seconds=0.05"
    )
    process.send_signal(number)
    finish(process).refused(f"{number.name} arrived; step {checkpoint_steps('run')[-1]} is saved", code=75)
    assert_resumes_as_if_unbroken(tiny, engine)


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(6))
def test_dying_between_any_two_writes_of_a_save_loses_nothing(tiny, writes, monkeypatch):
    tiny.train("times_table", "run", steps=7).succeeded()
    allowed, move_in = iter(range(writes + 2)), storage.move_in  # Two writes come before training.

    def move_or_die(*paths, **options):
        if next(allowed, None) is None:
            raise Killed
        move_in(*paths, **options)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(storage, "move_in", move_or_die)
        tiny.train("times_table", "run", "--set=train.checkpoint_every=9")
    tiny.train("times_table", "run").succeeded()
    assert_identical(state("run"), state(tiny.finished("times_table")))
    assert history("run") == history(tiny.finished("times_table"))


def test_the_history_is_the_same_whatever_the_stops_and_the_loop_length(tiny, monkeypatch):
    flags, after_call = ["--set=train.evaluate_every=4", "--set=runtime.xla=false"], Supervisor.after_call

    def interrupted(self, report, read_state):
        if report.step in (12, 17):  # The first cuts an evaluation short.
            signal.raise_signal(signal.SIGTERM)
        after_call(self, report, read_state)

    tiny.train("times_table", "unbroken", *flags, "--set=runtime.steps_per_call=9", steps=17).succeeded()
    monkeypatch.setattr(Supervisor, "after_call", interrupted)
    for steps, code in ((7, 0), (STEPS, 75), (STEPS, 75), (17, 0)):
        assert tiny.train("times_table", "run", *flags, "--set=runtime.steps_per_call=1", steps=steps).code == code
    assert history("run") == history("unbroken")
    assert [row["step"] for row in json.loads(history("run"))["losses"]] == [10, 17]


@pytest.mark.parametrize("corruption", [lambda c: c[:-1] + bytes([c[-1] ^ 1]), lambda c: c[:10], None])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tiny, corruption):
    tiny.train("times_table", "run", "--set=train.checkpoint_every=5", steps=10).succeeded()
    file = Path("run/model.ckpt-10.data-00000-of-00001")
    file.write_bytes(corruption(file.read_bytes())) if corruption else file.unlink()
    text = tiny.train("times_table", "run").succeeded().text
    assert "Warning: The checkpoint of step 10 is corrupt" in text
    assert "Resuming from step 5" in text
    assert_identical(state("run"), state(tiny.finished("times_table")))


def test_a_full_disk_loses_no_earlier_checkpoint(tiny):
    wide = "--set=model.width=20000"
    tiny.train("times_table", "run", wide, steps=5).succeeded()
    before = state("run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # The kernel now refuses a checkpoint's size.
    try:
        outcome = tiny.train("times_table", "run", wide)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    outcome.refused("Cannot save step 20", "Free disk space")
    assert_identical(state("run"), before)
    assert not list(Path("run").glob(".*partial"))


@pytest.mark.parametrize("engine", ENGINES)
def test_divergence_names_the_step_and_is_never_saved(tiny, engine):
    flags = ["--set=optimizers.main={name: sgd, learning_rate: 1000}", "--set=train.checkpoint_every=2"]
    outcome = tiny.train("times_table", "run", *flags, engine=engine)
    outcome.refused("The loss is not finite", code=3)
    step = int(re.search(r"at step (\d+)", outcome.text)[1])
    assert state("run")["global_step"] == (step - 1) // 2 * 2
    assert f"step {checkpoint_steps('run')[-1]} is kept" in outcome.text
    tiny.train("times_table", "just_before", *flags, steps=step - 1).succeeded()
    tiny.train("times_table", "just_before", *flags, steps=step).refused(f"at step {step}", code=3)


def test_a_weight_that_is_not_finite_is_never_saved(tiny):
    outcome = tiny.train("times_table", "run", "--set=optimizers.main={name: sgd, learning_rate: 1e38}", steps=1)
    outcome.refused("weights/table/", "not finite at step 1", "Nothing was saved", code=3)
    assert checkpoint_steps("run") == []


def test_the_best_checkpoint_outlives_restarts_and_can_be_exported(tiny, monkeypatch):
    ranks = iter([5, 1, 4, 3, 2, 2])
    monkeypatch.setattr("trainer.evaluating.evaluation.Evaluator._rank", lambda *_: next(ranks))
    flags = ["--set=data.val_fraction=0.2", "--set=train.evaluate_every=4", "--set=train.keep_checkpoints=2"]
    for steps in (12, STEPS):
        task(
            f"--config={tiny.config('times_table')}",
            "--model_dir=run",
            "--mode=train",
            f"--train_steps={steps}",
            *flags,
        ).succeeded()
    assert checkpoint_steps("run") == [8, 16, 20]
    task("--model_dir=run", "--set=export.checkpoint=best").succeeded()
    assert json.loads(Path("run/metrics.json").read_text())["step"] == 8
    assert json.loads(Path("run/export/1/assets.extra/shardline.json").read_text())["step"] == 8


def test_only_val_chooses_a_best_checkpoint(tiny):
    tiny.train("times_table", "run", "--set=train.evaluate_every=10").succeeded()
    task("--model_dir=run", "--mode=export", "--set=export.checkpoint=best").refused("only evaluations on val")


def test_a_warm_start_takes_the_weights_and_counts_from_zero(tiny):
    other = tiny.finished("times_table")
    tiny.train(
        "times_table", "run", f"--warm_start={other}", "--seed=5", "--set=optimizers.main.learning_rate=1e-30", steps=1
    ).succeeded()
    new, old = state("run"), state(other)
    assert new["global_step"] == 1
    assert_identical(*({key: value for key, value in s.items() if key.startswith("weights/")} for s in (new, old)))
    tiny.train("autoencoder", "unlike", f"--warm_start={other}").refused("holds another model")
    tiny.train("times_table", "absent", "--warm_start=nowhere").refused("holds no checkpoint")


def test_a_checkpoint_from_a_later_release_is_refused_and_kept(tiny):
    shutil.copytree(tiny.finished("times_table"), "run")
    Path(f"run/model.ckpt-{STEPS}.json").write_text(json.dumps({"format_version": checkpoints.FORMAT_VERSION + 1}))
    before = snapshot("run")
    task("--model_dir=run").refused("Upgrade Shardline")
    assert snapshot("run") == before
    assert os.path.exists("run/checkpoint")
