"""`shardline predict`."""

import tests.support.devices  # noqa: F401  # isort: skip

import csv
import importlib
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.artifacts import exports
from pipeline.dataset import Dataset
from pipeline.fields import Image, Mask
from pipeline.files import storage
from pipeline.preparation import beam_runners, profiling
from pipeline.sources.items import SourceFile
from tests.support import dataflow
from tests.support.commands import call, finish, has_estimator, run, snapshot, start, task, wait_until
from tests.support.dask_cluster import dask_cluster
from tests.support.pictures import picture, prepare, write
from tests.support.plain_exports import BrightestChannel, ChannelLabels, Mirror, write_export
from trainer.serving import bulk, chunks, prediction

pytestmark = pytest.mark.xdist_group("bulk")
CLASSES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return write_export(tmp_path_factory.mktemp("classifier") / "1", ChannelLabels, classes=CLASSES)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    return write_export(tmp_path_factory.mktemp("mirror") / "1", Mirror)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "LEAST_FILES", 2)
    monkeypatch.setattr(chunks, "CUT_CHANCE", 3)


@pytest.fixture
def predicted(monkeypatch):
    """The names of the files that reach the model."""
    names, real = [], prediction._read_ahead

    def read_ahead(files, *arguments):
        names.extend(file.name for file in files)
        return real(files, *arguments)

    monkeypatch.setattr(prediction, "_read_ahead", read_ahead)
    return names


def pictures(count, folder="in"):
    return write(folder, {f"{number % 3}/{number}.png": picture(number) for number in range(count)})


def flags(model, source="in", output_dir="out"):
    return [f"--model={model}", f"--input={source}", f"--output_dir={output_dir}"]


def predict(model, *more, **places):
    return call("trainer.predict", *flags(model, **places), *more)


def rows(path="out/predictions.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pytest.param(k, marks=pytest.mark.xdist_group(k)) for k in ("pix2pix", "convnet")])
def test_the_outputs_are_those_of_mode_predict_with_beam_or_without(tiny, kind, small_chunks):
    pictures(20)
    model_dir = tiny.exported(kind)
    task(f"--model_dir={model_dir}", "--mode=predict", "--input=in", "--output_dir=expected").succeeded()
    assert "predicted 20/20" in predict(model_dir).succeeded().text
    predict(model_dir, "--direct_num_workers=3", "--direct_running_mode=multi_threading", output_dir="beam").succeeded()
    assert snapshot("out") == snapshot("beam") == snapshot("expected") != {}


def test_beam_starts_only_for_many_files_and_loads_the_model_once(classifier, small_chunks, monkeypatch):
    jobs, real = [], beam_runners.carry_out
    monkeypatch.setattr(beam_runners, "carry_out", lambda *given: (jobs.append(given[3]), real(*given)))
    monkeypatch.setattr(bulk, "BEAM_FROM_FILES", 20)
    pictures(19)
    predict(classifier).succeeded()
    assert not jobs
    prediction._export.cache_clear()
    pictures(20)
    predict(classifier).succeeded()
    assert len(jobs[0]) > 2 and prediction._export.cache_info().misses == 1
    assert [row["file"] for row in rows()] == sorted(f"{number % 3}/{number}.png" for number in range(20))
    for row in rows():
        assert row["class"] == CLASSES[picture(int(Path(row["file"]).stem)).mean((0, 1)).argmax()]


def test_masks_of_files_with_one_stem_keep_apart(small_chunks):
    write("in", {name: picture(1) for name in ("a.bmp", "a.jpg", "a.png", "b.gif", "b.tif")})
    predict(write_export("export", BrightestChannel, classes=CLASSES)).succeeded()
    expected = {"a.bmp.png", "a.jpg.png", "a.png", "b.png", "b.tif.png"}
    assert set(snapshot("out")) == {*expected, *(f"overlays/{name}" for name in expected), "predictions.csv"}


@pytest.mark.parametrize("beam", [[], ["--runner=DirectRunner"]])
def test_an_interrupted_job_redoes_no_finished_chunk_but_one_whose_files_were_lost(
    mirror, small_chunks, predicted, monkeypatch, beam
):
    pictures(30)
    predict(mirror, output_dir="expected").succeeded()
    predicted.clear()
    counting = prediction._read_ahead

    def stopping(*arguments):
        if len(predicted) > 15:
            signal.raise_signal(signal.SIGTERM)
        return counting(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(prediction, "_read_ahead", stopping)
        predict(mirror, *beam).refused("Stopped: SIGTERM arrived", code=75)
    first = list(predicted)
    predicted.clear()
    Path("out", first[0]).write_bytes(b"")  # As a loss of power leaves it.
    assert "were predicted before" in predict(mirror, *beam).succeeded().text
    again = [name for name in predicted if name in first]
    assert again == first[: len(again)] and 0 < len(again) < len(first)
    assert snapshot("out") == snapshot("expected")


def test_unreadable_files_are_listed_and_mending_them_redoes_little(classifier, small_chunks, predicted):
    pictures(40)
    write("in", {"0/=cut.png": b"\x89PNG\r\n\x1a\n", "2/empty.jpg": b"", "notes.txt": b"hello"})
    predict(classifier).refused("2 files could not be used", "2/empty.jpg", "unreadable.csv")
    assert len(rows()) == 40 and [row["file"] for row in rows("out/unreadable.csv")] == ["0/=cut.png", "2/empty.jpg"]
    predicted.clear()
    os.remove("in/0/=cut.png")
    write("in", {"2/empty.jpg": picture(0)})
    predict(classifier).succeeded()
    assert len(rows()) == 41 and len(predicted) < 15 and list(snapshot("out")) == ["predictions.csv"]


def test_another_model_reuses_no_chunk(classifier):
    write("in", {"a.png": picture(0), "empty.png": b""})
    predict(classifier).refused("empty.png")
    predict(write_export("other", ChannelLabels, classes=["x", "y", "z"])).refused("empty.png")
    assert rows()[0]["class"] in "xyz"


def test_an_archive_a_bucket_and_arrays_give_what_a_folder_gives(classifier, cloud):
    grey = np.stack([picture(number)[..., 0] for number in range(5)])
    write("in", {f"test/{number:06d}.png": pixels for number, pixels in enumerate(grey)})
    predict(classifier).succeeded()
    expected = Path("out/predictions.csv").read_bytes()
    np.savez("digits.npz", x_test=grey, y_test=np.arange(5))
    storage.copy_in(shutil.make_archive("photos", "zip", "in"), cloud.url("photos.zip"))
    exports.copy_graph_last("in", cloud.url("in"))
    exports.copy_graph_last(classifier, cloud.url("root/serving/1"))
    for number, source in enumerate(
        [shutil.make_archive("photos", "gztar", "in"), "digits.npz", cloud.url("photos.zip")]
    ):
        predict(classifier, source=source, output_dir=number).succeeded()
        assert snapshot(str(number)) == {"predictions.csv": expected}, source
    predict(cloud.url("root"), source=cloud.url("in"), output_dir=cloud.url("out")).succeeded()
    assert [entry.name for entry in storage.list_files(cloud.url("out"))][1:] == ["predictions.csv"]
    assert storage.read_bytes(cloud.url("out/predictions.csv")) == expected


def test_drift_is_told_and_more_of_the_same_pictures_raise_no_alarm(classifier):
    write("source", {f"train/{CLASSES[n % 3]}/{n}.png": picture(1000 + n) for n in range(90)})
    prepare("source", config=["--config=images", "--set=data.size=16"]).succeeded()
    shutil.copytree(classifier, "root/serving/1")
    pictures(60)
    assert "Drift was not checked" in predict("root").succeeded().text
    profiling.measure(Dataset.open("data")).save("root/serving/1", exports.DATA_PROFILE)
    assert not re.search("Warning|not checked", predict("root").succeeded().text)
    write("dark", {f"{n}.png": picture(n) // 2 for n in range(20)})
    assert "Brightness, colour and contrast changed" in predict("root", source="dark").succeeded().text
    write("large", {f"{n}.png": picture(n, 96, 96) for n in range(20)})
    assert "width from 32 to 96" in predict("root", source="large").succeeded().text


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--input=absent", "does not exist or holds no images"),
        ("--model=in", "holds no exported model"),
        ("--output_dir=in", "would overwrite"),
        ("--full_resolution", "runs at one size only"),
        ("--set=data.size=8", "fixed by the export"),
        ("--outptu_dir=x", "Did you mean --output_dir"),
        ("--runner=DataflowRunner", "--output_dir=gs://"),
    ],
)
def test_a_bad_command_is_refused_and_leaves_nothing(classifier, flag, phrase):
    pictures(2)
    before = sorted(Path().rglob("*"))
    predict(classifier, flag).refused(phrase)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.slow
def test_a_killed_job_goes_on_and_a_handful_of_files_never_imports_beam(classifier):
    pictures(1900)
    process = start("trainer.predict", *flags(classifier))
    wait_until(lambda: list(Path("out/.progress/done").glob("[!.]*")), process)
    process.send_signal(signal.SIGKILL)
    finish(process)
    text = run("trainer.predict", *flags(classifier), environment={"PYTHONPROFILEIMPORTTIME": "1"}).succeeded().text
    assert "were predicted before" in text
    assert "trainer.evaluating.loaded_export" in text and "apache_beam" not in text  # Late imports are listed too.
    assert len(rows()) == 1900 and list(snapshot("out")) == ["predictions.csv"]


@pytest.mark.full
def test_a_dask_cluster_gives_the_same_files_and_each_worker_loads_the_model_once(mirror, small_chunks):
    pictures(20)
    predict(mirror).succeeded()
    with dask_cluster() as (client, address):
        predict(mirror, "--runner=DaskRunner", f"--dask_client_address={address}", output_dir="dask").succeeded()
        name = "trainer.serving.prediction"
        loads = client.run(lambda: importlib.import_module(name)._export.cache_info().misses)
    assert max(loads.values()) == 1
    assert snapshot("dask") == snapshot("out")


@pytest.mark.full
@pytest.mark.skipif(has_estimator(), reason="Dataflow's client needs the current stack")
def test_the_dataflow_job_runs_from_its_staged_package(classifier, cloud, monkeypatch):
    pictures(5)
    predict(classifier).succeeded()
    dataflow.stand_in(monkeypatch)
    beam = ["--runner=DataflowRunner", "--project=my-project", "--region=us-central1", "--no_auth"]
    predict(classifier, *beam, output_dir=cloud.url("out")).succeeded()
    assert storage.read_bytes(cloud.url("out/predictions.csv")) == Path("out/predictions.csv").read_bytes()


@given(
    st.sets(
        st.lists(st.sampled_from([".png", ".jpg", ".heic"]), max_size=3).map(lambda ends: "a" + "".join(ends)),
        min_size=1,
    )
)
def test_no_two_files_ever_get_one_name(names):
    outputs = {"image": Image(dtype="uint8"), "mask": Mask()}
    (chunk,) = chunks.split([SourceFile(name, name) for name in sorted(names)[:30]], outputs)
    assert len(set(chunk.results.values())) == 2 * len(chunk.files)


@pytest.mark.parametrize("name", ["1/1.png", "overlays/2/2.png", "predictions.csv", "unreadable.csv"])
def test_a_file_of_the_users_is_never_overwritten(name):
    pictures(3)
    model = write_export("export", BrightestChannel, classes=CLASSES)
    before = snapshot(write("out", {name: b"drawn by hand", "notes.txt": b"mine"}))
    predict(model).refused(f"out/{name} would be overwritten", "--output_dir")
    assert snapshot("out") == before and len(os.listdir("out")) == 2


def test_earlier_results_are_replaced_until_someone_edits_one(mirror, classifier):
    pictures(3)
    predict(mirror).succeeded()
    write("in", {"1/1.png": picture(50)})
    shutil.copytree("out", "copy")
    predict(mirror, output_dir="copy").succeeded()
    assert snapshot("copy")["1/1.png"] != snapshot("out")["1/1.png"]
    write("out", {"2/2.png": picture(51)})
    predict(mirror).refused("out/2/2.png would be overwritten")
    predict(classifier).succeeded()  # It writes no file of that name.


def test_classes_that_are_plain_numbers_stay_as_they_are():
    write("in", {f"{n}.png": np.broadcast_to(np.eye(3, dtype=np.uint8)[n] * 255, (4, 4, 3)) for n in range(3)})
    predict(write_export("export", ChannelLabels, classes=["-1", "+1", "-1+1"])).succeeded()
    assert [row["class"] for row in rows()] == ["-1", "+1", "'-1+1"]
