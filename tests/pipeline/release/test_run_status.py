"""However a run ends, the root says so, and its report is drawn again."""

import contextlib
import signal
from pathlib import Path

import pytest

from configs.errors import StoppedError
from pipeline.artifacts import exports, outcomes
from pipeline.console import processes
from pipeline.preparation import workers
from pipeline.release import run_status
from tests.pipeline.release.roots import run, served
from tests.support.commands import call, snapshot
from tests.support.pictures import write


@pytest.fixture
def drawn(monkeypatch):
    """The root's status at each drawing of the report."""
    statuses, redraw = [], run_status.report.refresh

    def noted(root):
        statuses.append(outcomes.Outcome.load(root).status)
        return redraw(root)

    monkeypatch.setattr(run_status.report, "refresh", noted)
    return statuses


def test_the_gates_endings_a_rollback_and_cleaning(root, drawn):
    first = outcomes.Outcome.load("root")
    assert (first.status, first.version, first.ranking_metric) == ("pushed", 1, "mse")
    assert outcomes.Outcome.load(first.model_dir("root")) == first
    assert Path(first.export_dir("root"), exports.GRAPH).is_file()
    run().succeeded()
    run("--set=gate.at_most.mse=0").refused(code=4)
    assert [check.rule for check in outcomes.Outcome.load("root").checks if not check.passed] == ["threshold"]
    run(steps=200).succeeded()
    call("pipeline.versions", "--root=root", "--rollback").succeeded()
    run(steps=200).succeeded()
    assert drawn == ["unchanged", "refused", "running", "pushed", "pushed", "withdrawn"]
    assert (root / "serving/3" / exports.MODEL_CARD).read_text() == (
        root / "serving/1" / exports.MODEL_CARD
    ).read_text()
    (root / "model" / ("0" * 12)).mkdir()
    call("pipeline.clean", "--root=root", "--yes").succeeded()
    assert len(drawn) == 7


def test_a_run_that_diverges_fails_or_is_stopped_leaves_no_push_on_show(root, drawn, monkeypatch):
    pushed = outcomes.Outcome.load("root")
    run("--source=nowhere").refused()
    assert outcomes.Outcome.load("root").model_copy(update={"later_failure": None}) == pushed
    assert all(words in Path("root/report.html").read_text() for words in ("nowhere", "Yes, as version 1"))
    run("--set=optimizers.main.learning_rate=1e30").refused(code=3)
    assert outcomes.Outcome.load("root").export is None
    assert outcomes.Outcome.load(pushed.model_dir("root")) == pushed

    def stop(*_):
        raise StoppedError("SIGTERM arrived.")

    monkeypatch.setattr(processes, "run_module", stop)
    run(steps=60).refused(code=75)
    assert drawn == ["pushed", "running", "diverged", "running", "interrupted"]


def test_a_first_command_that_fails_leaves_nothing(calls):
    run("--source=nowhere").refused()
    assert not Path("root").exists()


def test_a_childs_message_is_kept_for_the_outcome():
    with pytest.raises(processes.ChildFailedError) as raised:
        processes.run_module("pipeline.versions", ["--root=nowhere"])
    assert raised.value.said.endswith("use `shardline run` first.")
    assert not raised.value.said.startswith("Error")


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_stop_signal_that_a_library_swallows_still_stops_the_run(calls, monkeypatch, is_bare):
    build = workers.perform

    def careless(*arguments):
        with contextlib.suppress(BaseException if is_bare else Exception):
            signal.raise_signal(signal.SIGTERM)
        return build(*arguments)

    monkeypatch.setattr(workers, "perform", careless)
    run().refused("SIGTERM arrived", code=75)
    assert calls == [] and served() == []


@pytest.mark.parametrize(
    ("module", "flag", "name"),
    [
        ("pipeline.run", "--root=mine", "report.html"),
        ("pipeline.run", "--root=mine", "serving.config"),
        ("pipeline.tune", "--root=mine", "tuning/trials.csv"),
        ("pipeline.run", "--result_file=mine/results.json", "results.json"),
        ("pipeline.prepare", "--data_dir=mine", "preview.png"),
        ("trainer.task", "--model_dir=mine", "metrics.json"),
        ("trainer.task", "--model_dir=mine", "pictures/loss.png"),
        ("trainer.preview", "--output=mine/photo.png", "photo.png"),
    ],
)
def test_no_command_overwrites_a_users_file(module, flag, name):
    write("mine", {name: b"the user's own"})
    call(module, flag).refused("would be overwritten", flag.partition("=")[0])
    assert snapshot(".") == {f"mine/{name}": b"the user's own"}
