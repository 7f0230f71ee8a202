"""What users stored with each release opens whole with today's code."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from configs.loader import flatten, load_config
from pipeline.artifacts import searches
from pipeline.dataset import Dataset, read_examples
from shardline.reviewing.decisions import decide
from shardline.reviewing.desk import Desk
from tests.compatibility.projects import RELEASES
from tests.support.commands import call, run_here, snapshot, task
from tests.support.tiny import assert_close, state
from trainer.serving.app import create_app
from trainer.serving.watcher import Watcher

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("facts"), pytest.mark.xdist_group("releases")]
since_searches = pytest.mark.parametrize("facts", RELEASES[1:], indirect=True)
CROPPED = ["--set=data.fit=crop", "--set=data.keep_aspect=false"]  # As the changelog says.
TRIAL = "--set=gate.beat_baseline=false"
RUN = ["--config=classifier.yaml", "--root=root", TRIAL]


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    return run_here(monkeypatch)


def assert_serves(root, served):
    client = create_app(Watcher(str(Path(root, "serving").absolute()))).test_client()
    response = client.post("/v1/models/default:predict", json=served["request"])
    for found, expected in zip(response.json["predictions"], served["response"]["predictions"], strict=True):
        np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-5)
        assert (found["class_name"], found["classes"]) == (expected["class_name"], expected["classes"])


def test_a_dataset_opens_and_preparing_it_again_keeps_the_digest_that_runs_resume_by():
    def examples():
        return {own["id"]: own["target"].tobytes() for own in read_examples("data", "train")}

    digest, before = Dataset.open("data").content_digest, examples()
    assert "Preparing" in call("pipeline.prepare", "--config=pix2pix.yaml", "--data_dir=data").succeeded().text
    assert (Dataset.open("data").content_digest, examples(), len(before)) == (digest, before, 7)


def test_a_half_finished_run_ends_where_the_release_ended_it():
    assert "Resuming from step 4" in task("--model_dir=half", "--mode=train", "--train_steps=8").succeeded().text
    assert_close(state("half"), state("finished"))


def test_a_root_resumes_its_run_and_compares_it_with_its_served_version():
    before = snapshot("root/serving")
    said = call("pipeline.run", *RUN, "--train_steps=10").succeeded().text
    assert all(words in said for words in ("Resuming from step 8", "root/serving/2", "served as version 3")), said
    assert before.items() <= snapshot("root/serving").items()


def test_a_users_model_with_a_warm_start_resumes_and_an_edited_one_does_not():
    flags = ["--config=own.yaml", "--warm_start=start", "--train_steps=6", TRIAL]
    shutil.copytree("own", "edited")
    assert "Resuming from step 4" in call("pipeline.run", *flags, "--root=own").succeeded().text
    Path("own.py").write_text(Path("own.py").read_text().replace("0.3", "0.2"))
    assert "Resuming" not in call("pipeline.run", *flags, "--root=edited").succeeded().text


def test_a_root_is_served_reported_and_rolled_back_and_the_withdrawn_model_stays_out(facts):
    first, second = facts["served"]
    assert first["response"] != second["response"]
    assert_serves("root", second)
    listed = call("pipeline.versions", "--root=root").succeeded().text
    assert "step 4" in listed and "2 (served)" in listed
    Path("root/report.html").unlink()
    call("pipeline.versions", "--root=root", "--rollback").succeeded()
    assert_serves("root", first)
    page = Path("root/report.html").read_text()
    assert "accuracy" in page and "grün" in page and 'id="problems"' not in page
    said = call("pipeline.run", *RUN, "--train_steps=8").succeeded().text
    assert "rolled back" in said and "--rollback_to=2" in said
    assert (len(list(Path("root/model").iterdir())), Path("root/serving/4").exists()) == (1, False)


def test_a_root_is_reviewed_and_its_corrections_are_applied():
    desk = Desk(str(Path("root").absolute()), None, None, ())
    desk.add_features()
    assert all(item.stored for item in desk.catalog.items) and desk.queues().suggested(0)
    decide(desk.catalog, {0: ("exclude", ())})
    assert "Corrections applied: 1" in call("pipeline.run", *RUN, "--train_steps=2").text


@since_searches
def test_a_root_on_frozen_features_is_served_and_resumed(facts):
    assert_serves("photos", facts["photos"])
    assert "Resuming from step 4" in call("trainer.task", "--model_dir=photos", "--train_steps=6").succeeded().text
    said = call("pipeline.run", "--config=photos.yaml", "--root=photos", "--train_steps=6", *CROPPED).succeeded().text
    assert "served as version 2" in said


@since_searches
def test_a_search_goes_on_and_its_best_trial_is_served_without_training(calls):
    before = searches.Search.load("search")
    said = call("pipeline.run", "--config=search/tuning/best.yaml", "--root=search").succeeded().text
    assert before.best.run in said and len(list(Path("search/model").iterdir())) == 2
    calls.clear()
    call("pipeline.tune", "--config=table.yaml", "--root=search", "--trials=3").succeeded()
    assert (searches.Search.load("search").trials[:2], len(calls)) == (before.trials, 1)


@since_searches
def test_a_written_config_keeps_the_values_that_it_omitted(facts):
    for name, (text, values) in facts["configs"].items():
        Path("written.yaml").write_text(text)
        found = flatten(load_config("written.yaml").model_dump(mode="json"))
        expected = flatten(values | {"format_version": found["format_version"]})
        assert {key: found[key] for key in expected} == expected, name
