"""What users stored with the released code opens whole with today's."""

import json
from pathlib import Path

import numpy as np
import pytest

from pipeline.dataset import read_examples
from tests.compatibility.projects import CONFIGS
from tests.support.commands import call, finish, run_here, snapshot, start_many
from tests.support.tiny import assert_identical, state
from trainer.serving.app import create_app
from trainer.serving.watcher import Watcher

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project"), pytest.mark.xdist_group("released")]
RUN = ["--config=classifier.yaml", "--root=root"]


def assert_answers_as_released(watcher, served):
    response = create_app(watcher).test_client().post("/v1/models/default:predict", json=served["request"])
    for found, expected in zip(response.json["predictions"], served["response"]["predictions"], strict=True):
        np.testing.assert_allclose(found.pop("probabilities"), expected["probabilities"], atol=1e-5)
        assert found == {name: value for name, value in expected.items() if name != "probabilities"}


@pytest.mark.parametrize(("name", "count"), [("pix2pix", 7), ("own", 21)])
def test_a_dataset_is_reused_and_preparing_it_anew_gives_the_same_bytes(name, count):
    before = snapshot(f"data/{name}")
    for data_dir in (f"data/{name}", "anew"):
        call("pipeline.prepare", f"--config={name}.yaml", f"--data_dir={data_dir}").succeeded()
    assert snapshot(f"data/{name}") == before
    assert len({example["id"] for example in read_examples(f"data/{name}", "train")}) == count
    anew, shards = snapshot("anew"), [file for file in before if "tfrecord" in file]
    assert shards and all(anew.get(shard) == before[shard] for shard in shards)
    assert json.loads(anew["manifest.json"])["fingerprint"] == json.loads(before["manifest.json"])["fingerprint"]


def test_half_finished_runs_end_with_the_weights_that_the_release_gives_them(released):
    # In a new process, since this one may have loaded TensorFlow with other kernels than a command does.
    modes = {name: "all" if name == "own" else "train" for name in CONFIGS}
    commands = [[f"--model_dir=halves/{name}", f"--mode={mode}", "--train_steps=8"] for name, mode in modes.items()]
    said = finish(start_many(commands)).succeeded().text
    assert said.count("Resuming from step 4") == len(CONFIGS), said
    for name in CONFIGS:
        assert_identical(state(f"halves/{name}"), state(released / "finished" / name))
    assert 0 < json.loads(Path("halves/own/metrics.json").read_text())["metrics"]["likeness"] < 1
    assert all(Path("halves/own", file).is_file() for file in ("pictures/own.png", "export/1/saved_model.pb"))


def test_a_root_retrains_nothing_and_then_goes_on_to_a_third_version(monkeypatch):
    def kept():
        (model_dir,) = Path("root/model").iterdir()
        checkpoints = {path.name: path.stat().st_mtime_ns for path in model_dir.glob("model.ckpt-*")}
        return checkpoints, snapshot(model_dir / "export"), snapshot("root/data"), snapshot("root/serving")

    before = kept()
    run_here(monkeypatch)
    assert "already served, as version 2" in call("pipeline.run", *RUN, "--train_steps=8").succeeded().text
    assert kept() == before
    said = call("pipeline.run", *RUN, "--train_steps=10").succeeded().text
    assert "Resuming from step 8" in said and "served as version 3" in said, said


def test_a_root_is_served_and_rolled_back(facts):
    first, second = facts["served"]
    assert first["response"] != second["response"]
    watcher = Watcher(str(Path("root/serving").absolute()))
    assert_answers_as_released(watcher, second)
    listed = call("pipeline.versions", "--root=root").succeeded().text
    assert "step 4" in listed and "2 (served)" in listed
    call("pipeline.versions", "--root=root", "--rollback").succeeded()
    watcher.poll()
    assert_answers_as_released(watcher, first)
    assert "rolled back" in call("pipeline.run", *RUN, "--train_steps=8").succeeded().text
    assert not Path("root/serving/4").exists()
