"""The dataset that prepare leaves: its manifest, its bytes on any runner, and what a failure does to it."""

import errno
import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import dataflow
from tests.support.commands import call, finish, has_estimator, snapshot, start, wait_until
from tests.support.dask_cluster import dask_cluster
from tests.support.pictures import PAIRS, examples, manifest, pair, prepare, shard_hashes, write

SMALL_SHARDS = "--set=data.shard_megabytes=0.3"


@pytest.fixture
def source():
    """Enough files for two chunks."""
    return write("source", {f"{'train' if n < 280 else 'val'}/{n}.png": pair(n) for n in range(300)}).absolute()


def test_the_manifest_describes_the_shards_and_their_pixels(source):
    assert "280 train, 20 val" in prepare(source, SMALL_SHARDS).succeeded().text
    train = manifest()["splits"]["train"]
    assert train["examples"] == sum(shard["examples"] for shard in train["shards"]) == 280
    assert len(train["shards"]) == 6
    for shard in train["shards"]:
        assert hashlib.sha256(Path("data", shard["path"]).read_bytes()).hexdigest() == shard["sha256"]
    # Shuffled across shards: the first holds files from all over the source.
    first = [int(name) for name in examples("train")][: train["shards"][0]["examples"]]
    assert first != sorted(first)
    assert max(first) - min(first) > 200
    pixels = np.stack([example["input"] for example in examples("train").values()]).reshape(-1, 3) / 255
    statistics = manifest()["statistics"]
    np.testing.assert_allclose(statistics["channels"]["input"]["mean"], pixels.mean(axis=0))
    np.testing.assert_allclose(statistics["channels"]["input"]["deviation"], pixels.std(axis=0))
    assert statistics["source_sizes"]["most_common"] == {"32x32": 600}
    assert Image.open("data/preview.png").width > 500


def test_only_a_changed_source_setting_or_shard_is_prepared_again(source):
    prepare(source).succeeded()
    (source / "train/0.png").touch()
    assert "up to date" in prepare(source, "--set=optimizers.generator.learning_rate=1").succeeded().text
    before = snapshot("data")
    next(Path("data").glob("*/train-*")).write_bytes(b"")
    assert "corrupt" in prepare(source).succeeded().text
    assert snapshot("data") == before
    assert "Preparing" in prepare(source, "--set=data.channels=1").succeeded().text
    assert "Preparing" in prepare(write(source, {"train/0.png": pair(999)}), "--set=data.channels=1").succeeded().text
    assert len(list(Path("data").glob("shards-*"))) == 1


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_bytes(source):
    prepare(source, SMALL_SHARDS, "--direct_num_workers=1").succeeded()
    prepare(source, SMALL_SHARDS, "--direct_num_workers=3", data_dir="threads").succeeded()
    flags = ["--direct_num_workers=2", "--direct_running_mode=multi_processing", "--data_dir=processes"]
    finish(start("pipeline.prepare", *PAIRS, f"--source={source}", SMALL_SHARDS, *flags)).succeeded()
    assert snapshot("threads") == snapshot("processes") == snapshot("data")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [pytest.param([], marks=pytest.mark.full), ["--set=data.storage=encoded", "--set=data.val_split=careful"]],
)
def test_a_dask_cluster_gives_the_same_bytes(source, settings):
    prepare(source, SMALL_SHARDS, *settings).succeeded()
    with dask_cluster() as (client, address):
        flags = ["--runner=DaskRunner", f"--dask_client_address={address}", "--data_dir=on_dask", *settings]
        finish(start("pipeline.prepare", *PAIRS, f"--source={source}", SMALL_SHARDS, *flags)).succeeded()
        loaded = client.run(lambda: {"pipeline.preparation.converting", "tensorflow"} & set(__import__("sys").modules))
    assert set().union(*loaded.values()) == {"pipeline.preparation.converting"}
    assert snapshot("on_dask") == snapshot("data")


@pytest.mark.skipif(has_estimator(), reason="Dataflow's client needs the current stack")
def test_the_dataflow_job_runs_from_its_staged_package_with_no_tensorflow(cloud, monkeypatch):
    source = write("source", {f"{n}.png": pair(n) for n in range(12)})
    prepare(source).succeeded()
    dataflow.stand_in(monkeypatch)
    flags = ["--runner=DataflowRunner", "--project=my-project", "--region=us-central1", "--no_auth"]
    prepare(source, *flags, data_dir="local").refused("cannot reach", "--data_dir=gs://")
    prepare(source, *flags, data_dir=cloud.url("data")).succeeded()
    assert shard_hashes(cloud.url("data")) == shard_hashes()


@pytest.mark.slow
def test_a_killed_job_leaves_the_old_dataset_and_the_same_command_finishes(source):
    prepare(source).succeeded()
    before = shard_hashes(), list(examples("train"))
    flags = [*PAIRS, f"--source={source}", "--data_dir=data", "--set=data.size=256", "--set=data.shard_megabytes=2"]
    process = start("pipeline.prepare", *flags)
    wait_until(lambda: sum(name.startswith("shards-") for name in os.listdir("data")) == 2, process)
    process.kill()
    process.wait()
    assert (shard_hashes(), list(examples("train"))) == before
    call("pipeline.prepare", *flags).succeeded()
    assert examples("val")["299"]["input"].shape == (256, 256, 3)
    assert len([path for path in Path("data").iterdir() if path.is_dir()]) == 3  # Shards, cache and checksums.


def test_a_disk_that_fills_in_a_worker_is_named_and_nothing_is_left(monkeypatch):
    def replace(old, new, replace=os.replace):
        if str(new).endswith(".bin"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(old, new)

    monkeypatch.setattr(os, "replace", replace)
    outcome = prepare(write("source", {"0.png": pair(0)}))
    outcome.refused("No space left", "Free disk space")
    assert "while running" not in outcome.text
    assert not Path("data").exists()


def test_readers_use_only_the_listed_shards(source):
    prepare(source).succeeded()
    shard = next(Path("data").glob("*/train-00000.tfrecord"))
    shard.with_name("train-00001.tfrecord").write_bytes(next(Path("data").glob("*/val-*")).read_bytes())
    assert len(examples("train")) == 280


def test_a_mistyped_flag_is_not_passed_to_beam():
    call("pipeline.prepare", "--datadir=x").refused("Did you mean --data_dir?")
    call("pipeline.prepare", "--runner=Nonesuch").refused("Beam refused")
