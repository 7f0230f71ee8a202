"""Frozen features are the same wherever they are computed, and all routes fill one cache."""

import contextlib
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from configs.errors import StoppedError
from pipeline.artifacts import chief
from pipeline.files import content_cache, storage
from tests.support import boxes, dataflow, photos
from tests.support.commands import call, finish, free_port, start, task
from tests.support.dask_cluster import dask_cluster
from tests.trainer.engines.test_engines import cluster
from trainer.kernels.runtime import has_estimator

COMPUTING = "Computing the frozen features of"


def classes():
    photos.class_folders("source", train=(12, 12, 12), val=(4, 4, 4))
    return [flag for flag in photos.small() if "batch_size" not in flag]


def detection():
    boxes.squares("source", train=24, val=10)
    return [flag for flag in boxes.small() if "batch_size" not in flag]


def cached(folder):
    """The bytes of each image's features, by their cache and key."""
    found = {}
    for entry in storage.list_files(folder):
        if match := re.search(r"(features-\w+)/.*\.npz", entry.name):
            pack = storage.join(folder, entry.name.removesuffix(".npz"))
            table = content_cache.read_table(f"{pack}.npz")
            values = content_cache.read(table | {"pack": np.array([pack] * len(table["key"]))})
            found |= {(match[1], key): value for key, value in zip(table["key"].tolist(), values, strict=True)}
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys() and found
    for key, value in expected.items():
        np.testing.assert_allclose(*(np.frombuffer(own, np.float32) for own in (found[key], value)), atol=1e-5)


def prepare(flags, data_dir, *more):
    return call("pipeline.prepare", *flags, "--source=source", f"--data_dir={data_dir}", *more).succeeded()


def train(flags, data_dir, *more):
    return task(*flags, f"--data_dir={data_dir}", f"--model_dir={data_dir}-run", "--features_only", *more).succeeded()


@pytest.mark.slow
def test_eight_replicas_give_the_features_of_one_device():
    flags, replicas = classes(), "--set=runtime.cpu_replicas=8"
    prepare(flags, "one")
    assert "48 images on 8 CPU replicas" in prepare(flags, "preparing", replicas).text
    prepare(flags, "training", "--set=data.siblings=pixels")
    assert "48 images on 8 CPU replicas" in train(flags, "training", replicas, "--set=data.siblings=pixels").text
    assert_same(cached("preparing"), cached("one"))
    assert_same(cached("training"), cached("one"))


@pytest.mark.slow
def test_a_beam_job_leaves_the_trainer_nothing_to_compute_and_a_new_label_nothing_to_embed():
    flags = detection()
    assert prepare(flags, "data", "--runner=DirectRunner").text.count("34 images as a Beam job") == 2
    assert COMPUTING not in train(flags, "data").text
    assert COMPUTING not in prepare(flags, "data", "--runner=DirectRunner", "--set=data.seed=1").text


def die_once_midway(marker):
    """The first worker to store features is killed before it marks them as done."""
    put = content_cache.Cache.put

    def put_and_die(cache, *arguments):
        put(cache, *arguments)
        with contextlib.suppress(FileExistsError):
            if "/features-" in cache.folder:
                Path(marker).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    content_cache.Cache.put = put_and_die


@pytest.mark.full
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_features():
    flags = classes()
    prepare(flags, "here")
    with dask_cluster() as (client, address):
        client.run(die_once_midway, os.path.abspath("killed"))
        beam = ["--runner=DaskRunner", f"--dask_client_address={address}"]
        assert "48 images as a Beam job" in prepare(flags, "dask", *beam).text
        assert len(client.nthreads()) == 1
    assert_same(cached("dask"), cached("here"))
    assert COMPUTING not in train(flags, "dask").text


@pytest.mark.full
@pytest.mark.skipif(has_estimator(), reason="Dataflow's client needs the current stack")
def test_dataflows_workers_need_only_the_staged_package_and_the_bucket(cloud, monkeypatch):
    flags = classes()
    prepare(flags, "here")
    dataflow.stand_in(monkeypatch)
    beam = ["--runner=DataflowRunner", "--project=my-project", "--region=us-central1", "--no_auth"]
    prepare(flags, cloud.url("data"), *beam)
    assert_same(cached(cloud.url("data")), cached("here"))


@pytest.mark.full
@pytest.mark.parametrize("source", [classes, detection])
def test_both_workers_of_a_cluster_compute_features(source):
    flags, ports = [*source(), "--source=source", "--root=root", "--batch_size=8"], [free_port(), free_port()]
    flags += ["--set=gate.beat_baseline=false", "--set=schedule.total_steps=4"]
    workers = [start("pipeline.run", *flags, environment=cluster(ports, index)) for index in range(2)]
    for worker in workers:
        assert COMPUTING in finish(worker).succeeded().text


def test_a_worker_waits_as_long_as_the_chief_lives_and_no_longer(monkeypatch):
    monkeypatch.setattr(chief, "POLL_SECONDS", 0.02)
    is_done, polls = threading.Event(), threading.Semaphore(0)

    def poll():
        polls.release()
        return is_done.is_set()

    with ThreadPoolExecutor(1) as pool:
        with chief.at_work("shared", stall_seconds=0.04):
            waiting = pool.submit(chief.wait_until, poll, "shared", 1)
            assert all(polls.acquire(timeout=30) for _ in range(80))  # Well past the deadline's 50.
        with pytest.raises(StoppedError, match=r"no sign of life in train\.stall_seconds=1"):
            waiting.result()
