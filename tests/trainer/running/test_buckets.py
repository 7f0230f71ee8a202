"""Everything at gs://, against an emulator on loopback."""

import os
from pathlib import Path

import pytest

from configs.errors import InputError
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.files import buckets, locks, storage
from tests.support.cloud import FAULTS
from tests.support.commands import call, finish, run, snapshot, start, task, wait_until
from tests.support.pictures import encoded, pair, picture, prepare, shard_hashes
from tests.support.tiny import STEPS, assert_identical, state


def download(url, folder):
    for entry in storage.list_files(url):
        storage.write_bytes(f"{folder}/{entry.name}", storage.read_bytes(f"{url}/{entry.name}"))


@pytest.mark.slow
@pytest.mark.xdist_group("autoencoder")
def test_the_whole_job_gives_the_same_result_in_a_bucket_that_keeps_failing(tiny, cloud, monkeypatch):
    monkeypatch.setattr(buckets, "FIRST_RETRY_SECONDS", 0.001)
    for name, content in snapshot(tiny.folder / "classes").items():
        storage.write_bytes(cloud.url(f"source/{name}"), content)
    storage.write_bytes(cloud.url("in/a.png"), encoded(picture(0)))
    cloud.fault_period = 6
    data, model = f"--data_dir={cloud.url('data')}", f"--model_dir={cloud.url('run')}"
    call(
        "pipeline.prepare", f"--config={tiny.config('autoencoder')}", f"--source={cloud.url('source')}", data
    ).succeeded()
    tiny.train("autoencoder", cloud.url("run"), data, steps=7).succeeded()
    assert "Resuming from step 7" in task(model, f"--train_steps={STEPS}", "--engine=strategy").succeeded().text
    task(model, "--mode=predict", f"--input={cloud.url('in')}", f"--output_dir={cloud.url('out')}").succeeded()
    assert all(cloud.seen[event] for event in (*FAULTS, "later pages", "412"))
    cloud.fault_period = 0
    assert shard_hashes(cloud.url("data")) == shard_hashes(tiny.data("autoencoder"))
    download(cloud.url("run"), "run")
    assert_identical(state("run"), state(tiny.finished("autoencoder")))
    assert list(Path("run/tensorboard").iterdir())
    task(
        f"--model_dir={tiny.exported('autoencoder')}",
        "--mode=predict",
        f"--input={cloud.url('in')}",
        "--output_dir=out",
    ).succeeded()
    assert storage.read_bytes(cloud.url("out/a.png")) == Path("out/a.png").read_bytes()


@pytest.mark.slow
@pytest.mark.xdist_group("times_table")
def test_tensorflows_own_client_streams_the_shards(tiny, cloud):
    data = f"--data_dir={cloud.url('data')}"
    call("pipeline.prepare", f"--config={tiny.config('times_table')}", data).succeeded()
    cloud.fault_period = 3
    run("trainer.task", *tiny.flags("times_table", "run", data, "--set=runtime.memory_megabytes=0")).succeeded()
    assert cloud.seen["tls"]
    tiny.train("times_table", "local", "--set=runtime.memory_megabytes=0").succeeded()
    assert_identical(state("run"), state("local"))


@pytest.mark.slow
def test_a_newer_trainer_takes_over_and_the_older_stops_before_its_next_save(tiny, cloud):
    flags = ["--set=schedule.total_steps=2000000000", "--set=train.checkpoint_every=50"]
    older = start("trainer.task", *tiny.flags("times_table", cloud.url("run"), *flags, steps=2 * 10**9))
    wait_until(lambda: checkpoint_steps(cloud.url("run")), older)
    with locks.own_folder(cloud.url("run")):
        newest = checkpoint_steps(cloud.url("run"))[-1]
        finish(older).refused("A newer job has taken over")
    assert checkpoint_steps(cloud.url("run"))[-1] <= newest + 50  # At most the save that was under way.


def test_a_bucket_with_customer_managed_keys_knows_a_source_by_its_content(cloud):
    def prepared(data_dir):
        prepare(cloud.url("source"), f"--data_dir={cloud.url(data_dir)}").succeeded()
        return shard_hashes(cloud.url(data_dir))

    for number in range(3):
        storage.write_bytes(cloud.url(f"source/{number}.png"), encoded(pair(number)))
    plain = prepared("plain")
    cloud.has_own_keys = True
    before = storage.list_files(cloud.url("source"))[0]
    assert before.checksum is None
    assert prepared("keyed") == prepared("plain") == plain
    storage.write_bytes(cloud.url("source/0.png"), encoded(pair(7)))
    assert storage.list_files(cloud.url("source"))[0].stamp != before.stamp
    assert prepared("keyed") != plain


def test_a_missing_bucket_or_a_denied_write_is_refused_before_training(tiny, cloud):
    tiny.train("times_table", "gs://absent/run").refused("gs://absent does not exist", "gcloud storage buckets create")
    cloud.deny_writes = True
    outcome = tiny.train("times_table", cloud.url("run"))
    outcome.refused("Permission denied", "roles/storage.objectUser")
    assert "Training" not in outcome.text


def test_missing_credentials_are_explained(monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))  # Hides any real login of whoever runs the tests.
    assert os.environ["NO_GCE_CHECK"] == "true"
    with pytest.raises(InputError, match="gcloud auth application-default login"):
        storage.check_writable("gs://some-bucket/run")
