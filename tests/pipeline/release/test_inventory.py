"""`shardline runs`, `shardline clean`, and the warning of an unrelated source."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from pipeline.artifacts import exports, leases, places
from pipeline.files import locks, storage
from pipeline.preparation import build, indexing
from pipeline.release import inventory, report
from tests.pipeline.release.roots import forget, run
from tests.support.commands import call, snapshot
from tests.support.pictures import picture, write


@pytest.fixture
def spare(root):
    """A run and its dataset that were never served and are not the latest."""
    model_dir = shutil.copytree(next(root.glob("model/*")), root / "model" / ("a" * 12))
    data_dir = shutil.copytree(next(root.glob("data/*")), root / "data" / ("b" * 12))
    shutil.rmtree(model_dir / "export")
    saved = json.loads((model_dir / "run.json").read_text())
    saved["config"]["seed"] = 7
    (model_dir / "run.json").write_text(json.dumps(saved | {"data_dir": str(data_dir), "trained_at": "2020-01-02"}))
    return model_dir, data_dir


def clean(*flags):
    return call("pipeline.clean", "--root=root", *flags).succeeded().text


def test_runs_shows_what_differs_and_what_is_served(spare):
    old, new = json.loads(call("pipeline.runs", "--root=root", "--json").succeeded().text)
    assert (old["settings"], old["served"], old["date"]) == ({"seed": 7}, False, "2020-01-02")
    assert (new["settings"], new["served"], new["source"]) == ({"seed": 0}, True, "builtin:times_table")
    assert new["value"] == new["metrics"][new["metric"]]
    assert len(call("pipeline.runs", "--root=root").succeeded().text.splitlines()) == 3
    for command in ("pipeline.runs", "pipeline.clean"):
        call(command, "--root=nowhere").refused("holds no runs")


@pytest.mark.parametrize("names_no_run", [False, True])
def test_clean_lists_then_deletes_only_what_nothing_needs(root, spare, calls, names_no_run):
    if names_no_run:
        forget(root / "serving/1" / exports.LINEAGE, "run")
    write(root / "model/mine", {"notes.txt": b"kept"})
    report.refresh(str(root))
    before = snapshot(root)
    assert all(str(folder) in clean() for folder in spare)
    assert snapshot(root) == before
    (root / "latest.json").write_text(json.dumps({"format_version": 1, "model": spare[0].name}))
    assert "Everything" in clean("--yes")  # One run is the latest, and the other is served.
    (root / "latest.json").write_bytes(before["latest.json"])
    clean("--yes")
    after = snapshot(root)
    assert [b"a" * 12 in files.pop("report.html") for files in (before, after)] == [True, False]
    assert after == {name: data for name, data in before.items() if "a" * 12 not in name and "b" * 12 not in name}
    run().succeeded()
    assert calls == []


def test_clean_leaves_what_a_live_job_needs(root, spare):
    model_dir, data_dir = map(str, spare)
    for job in (leases.held(str(root), model_dir), locks.own_folder(model_dir)):
        with job:
            assert "Everything" in clean("--yes")
    with leases.held_where_in_a_root(data_dir):
        clean("--yes")
    assert [folder.exists() for folder in spare] == [False, True]
    claim = {"format_version": 1, "folders": [f"data/{spare[1].name}"], "machine": "another", "pid": 1}
    for age, is_kept in ((0, True), (leases.STALE_SECONDS + 1, False)):
        (root / leases.FOLDER / "job.json").write_text(json.dumps(claim | {"renewed": time.time() - age}))
        clean("--yes")
        assert spare[1].exists() == is_kept


def test_the_chain_claims_its_folders_while_it_works(root, monkeypatch):
    def look(*_):
        assert {Path(folder).parent.name for folder in leases.leased(str(root))} == {"data", "model"}
        raise Interrupted

    monkeypatch.setattr("pipeline.console.processes.run_module", look)
    with pytest.raises(Interrupted):
        run("--seed=1")
    assert not os.listdir(root / leases.FOLDER)


class Interrupted(BaseException):
    pass


@pytest.mark.parametrize(
    ("classes", "warning"),
    [(None, "of table, and this config trains on classes"), (["ant", "bee"], "none of this source's"), (["cat"], None)],
)
def test_an_unrelated_source_is_warned_of_before_it_is_prepared(root, monkeypatch, classes, warning):
    description = root / "serving/1" / exports.DESCRIPTION
    if classes:
        schema = {"kind": "classes", "shapes": {"image": [8, 8, 3]}, "dtype": "uint8", "classes": classes}
        description.write_text(json.dumps(json.loads(description.read_text()) | {"schema": schema}))
    write("pets", {"cat/1.png": picture(1), "dog/1.png": picture(2)})

    def stop(*_, **__):
        raise OSError("preparing")

    monkeypatch.setattr(build, "prepare", stop)
    text = call("pipeline.run", "--config=images", "--source=pets", "--root=root").text
    assert "preparing" in text
    assert (warning in text and "Use another --root" in text) if warning else "serves a model" not in text


@pytest.mark.slow
def test_a_root_that_was_copied_to_a_bucket_is_listed_and_cleaned(root, spare, cloud):
    remote = cloud.url("root")
    for name, content in snapshot(root).items():
        storage.write_bytes(f"{remote}/{name}", content)
    rows = json.loads(call("pipeline.runs", f"--root={remote}", "--json").succeeded().text)
    assert [row["served"] for row in rows] == [False, True]
    call("pipeline.clean", f"--root={remote}", "--yes").succeeded()
    assert [len(places.subfolders(f"{remote}/{part}")) for part in ("data", "model")] == [1, 1]
    assert "already served" in run(root=remote).succeeded().text


def test_clean_keeps_a_dataset_whose_index_was_edited(root):
    folder = Path(root, "data", "0123456789ab").absolute()
    indexing.publish(b"file,label\n", str(folder))
    assert str(folder) in inventory.unneeded(str(Path(root).absolute()))
    (folder / "index.csv").write_text("file,label\n1.jpg,cat\n")
    assert str(folder) not in inventory.unneeded(str(Path(root).absolute()))
