"""pipeline.run: what it skips, what the gate refuses, what it pushes, and the report."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pipeline.artifacts import exports
from pipeline.files import storage
from pipeline.release import stage_cache
from tests.pipeline.release.roots import EXPORTS, INSPECTS, TABLE, TRAINS, forget_checksums, run, served
from tests.support.browser import browser, layout_faults, needs_browser
from tests.support.commands import call, finish, snapshot, start, wait_until
from tests.support.pictures import picture, write


def test_only_what_changed_runs_again_and_nothing_is_overwritten(calls, monkeypatch):
    assert "served as version 1" in run().succeeded().text
    first = snapshot("root/serving/1")
    lineage = served()[0]
    assert (lineage["step"], lineage["config"]["name"], sorted(lineage["metrics"])) == (
        50,
        "times_table",
        ["exact", "mse"],
    )
    assert lineage["data_fingerprint"].startswith(*os.listdir("root/data"))
    assert {"tensorflow", "keras", "python"} <= lineage["libraries"].keys()
    assert calls == [TRAINS, INSPECTS]

    calls.clear()
    assert "already served" in run("--set=train.log_every=7").succeeded().text
    assert calls == []
    monkeypatch.setitem(stage_cache.STAGE_VERSIONS, "export", 99)
    run().succeeded()
    assert calls == [EXPORTS, INSPECTS]

    assert "Resuming from step 50" in run(steps=200).succeeded().text
    other = run("--set=optimizers.main.learning_rate=0.2", "--set=gate.compare=false", steps=200).succeeded().text
    assert "is up to date" in other
    assert "Resuming" not in other
    assert [len(os.listdir(f"root/{name}")) for name in ("data", "model", "serving")] == [1, 2, 4]
    assert snapshot("root/serving/1") == first


def test_the_gate_keeps_the_served_model_when_the_new_one_is_worse_or_misses_a_threshold(calls):
    run("--set=gate.at_most.mse=0.001", steps=200).refused("must be at most 0.001", "Nothing is served", code=4)
    assert not Path("root/serving").exists()
    assert "Failed: mse is" in Path("root/report.html").read_text()
    run("--set=gate.at_least.exactt=0", steps=200).refused("Did you mean exact?")
    run("--set=gate.at_most.mse=1000", steps=200).succeeded()
    assert calls == [TRAINS, INSPECTS]
    before = snapshot("root/serving")
    run(steps=5).refused("worse than the served model's", "The served model stays", code=4)
    assert snapshot("root/serving") == before
    run("--set=gate.tolerance=1000", steps=5).succeeded()
    assert [lineage["step"] for lineage in served()] == [200, 5]


def test_the_gate_refuses_an_export_that_does_not_match_its_checkpoint(calls):
    run(root="other", steps=5).succeeded()
    run().succeeded()
    shutil.rmtree("root/serving")
    next(Path("root/model").glob("*/stages.json")).unlink()
    variables = [next(Path(root).glob("model/*/export/1/variables")) for root in ("other", "root")]
    shutil.copytree(*variables, dirs_exist_ok=True)
    shutil.copy(variables[0].with_name(exports.GRAPH), variables[1].parent)
    forget_checksums(variables[1].parent)
    run().refused("output of serving_default is not what the checkpoint predicts", code=4)


@pytest.mark.slow
def test_rolling_back_serves_a_copy_and_a_rerun_does_not_undo_it(calls, monkeypatch):
    for steps in (5, 50, 200):
        run(steps=steps).succeeded()
    for _ in range(2):
        listing = call("pipeline.versions", "--root=root", "--rollback").succeeded().text
    assert [lineage["step"] for lineage in served()] == [5, 50, 200, 50, 5]
    assert "5 (served)" in listing
    assert snapshot("root/serving/5/variables") == snapshot("root/serving/1/variables")
    call("pipeline.versions", "--root=root", "--rollback").refused("no earlier model")
    assert "was rolled back" in run(steps=200).succeeded().text
    with monkeypatch.context() as patch:  # As after an upgrade, which exports the same model under another digest.
        patch.setitem(stage_cache.STAGE_VERSIONS, "export", 99)
        assert "--rollback_to=3" in run(steps=200).succeeded().text
    call("pipeline.versions", "--root=root", "--rollback_to=9").refused("1, 2, 3, 4")
    call("pipeline.versions", "--root=root", "--rollback_to=3").succeeded()
    assert "already served, as version 6" in run(steps=200).succeeded().text


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("last_file", ["metrics.json", "shardline.json", "stages.json", "lineage.json", "report.html"])
def test_stopped_in_any_stage_the_same_command_finishes(calls, last_file, monkeypatch):
    move_in = storage.move_in

    def move_and_die(source, path, **options):
        move_in(source, path, **options)
        is_last = {"lineage.json": ".release" in path, "report.html": Path("root/serving").exists()}
        if path.endswith(last_file) and is_last.get(last_file, True):
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(storage, "move_in", move_and_die)
        run()
    assert len(served()) == (last_file == "report.html")
    run().succeeded()
    assert os.listdir("root/serving") == ["1"]


@pytest.mark.slow
def test_in_a_bucket_half_a_version_is_never_listed(calls, cloud, monkeypatch):
    root, copy_in = cloud.url("root"), storage.copy_in

    def copy_or_die(source, path):
        if path.endswith(f"serving/1/{exports.GRAPH}"):
            raise Killed
        copy_in(source, path)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(storage, "copy_in", copy_or_die)
        run(root=root)
    assert storage.list_files(f"{root}/serving/1")
    assert served(root) == []
    run(root=root).succeeded()
    assert {entry.name.partition("/")[0] for entry in storage.list_files(f"{root}/serving")} == {"2"}
    assert storage.is_file(f"{root}/report.html")


@pytest.mark.slow
def test_kill_9_takes_the_trainer_along_and_the_same_command_finishes():
    flags = ["--config=times_table", "--root=root"]
    process = start("pipeline.run", *flags, "--set=train.checkpoint_every=100")
    wait_until(lambda: list(Path("root").glob("model/*/checkpoint")), process)
    process.kill()
    finish(process)  # The pipe closes only once the trainer has died too.
    assert "Resuming from step" in finish(start("pipeline.run", *flags)).succeeded().text
    assert served()[0]["metrics"]["exact"] == 1


HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.mark.slow
@needs_browser
def test_the_report_is_whole_and_names_stay_text_and_the_served_model_is_scored_on_the_new_examples(tiny, calls):
    flags = [f"--config={tiny.config('fast_convnet')}", "--engine=strategy", "--root=root", "--source=my photos"]
    shutil.copytree(tiny.folder / "classes", "my photos")
    call("pipeline.run", *flags).succeeded()
    old = served()[0]["metrics"]["accuracy"]
    extra = {
        f"{split}/{HOSTILE}/{n}.png": picture(900 + n + len(split) * 9) for split in ("train", "val") for n in range(7)
    }
    write("my photos", extra | {f"train/red/{HOSTILE}.png": b""})
    call("pipeline.run", *flags, "--set=gate.tolerance=1").succeeded()
    comparison = json.loads(
        next(p for p in Path("root/model").glob("*/stages.json") if "comparison" in p.read_text()).read_text()
    )
    # The served model gets all 7 of the new class wrong, and the 21 others as before.
    assert comparison["stages"]["gate"]["result"]["comparison"]["served"]["accuracy"] == pytest.approx(old * 21 / 28)
    with browser(Path("root/report.html").absolute().as_uri()) as page:
        text = page.find_element("tag name", "body").text
        assert page.title == "fast_convnet: Shardline report"
        assert len(page.find_elements("css selector", "#samples img, #data img, #training svg")) == 3
        assert layout_faults(page) == []
        assert f"--source={os.path.abspath('my photos')}" in page.find_element("id", "command").text.replace("'", "")
    assert all(
        part in text
        for part in (f"train/red/{HOSTILE}.png", f"\n{HOSTILE} 7 / 7 ", "Version 1's export", "as version 2")
    )
    assert all(f"\n{stage} " in text for stage in ("prepare", "train", "evaluate", "export", "gate", "push"))
    call("pipeline.run", *TABLE, "--root=root", "--train_steps=5").refused("it takes classes", "another --root", code=4)
