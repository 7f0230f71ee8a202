"""Has a backbone run over a source's new images: in a child process, on a cluster's workers, or as a Beam job."""

import importlib
import importlib.util
import math
import pickle
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from configs.schema import Config
from pipeline.artifacts import pretrained
from pipeline.console import processes
from pipeline.console.command import is_verbose, log
from pipeline.dataset import Dataset
from pipeline.files import content_cache, storage
from pipeline.files.content_cache import Cache, Table
from pipeline.machines import cluster
from pipeline.machines.tpus import Tpu
from pipeline.preparation.workers import Workers
from pipeline.sources.synthetic import SYNTHETIC

CACHE_NAME, DONE_CACHE_NAME = "likeness", "embedded"
JOB_FILE, MODULE = "features.job", "trainer.running.embed"
WIDTH = 1024  # At most so many of the features are kept, evenly spread, in float16.
# A call is what a lost worker costs. A small job is still cut in several, so that every worker gets some.
MOST_IN_A_CALL, LEAST_CALLS = 256, 8


class Job(NamedTuple):
    config: Config
    folder: str  # Of its images, and of the backbone for workers that may not reach the original.
    is_for_siblings: bool  # Otherwise it computes the model's own features.
    cache: Cache  # Under each image's id, it gets the vector for siblings, or else an empty value that marks it done.
    cache_root: str
    user: str
    tpu: Tpu | None
    is_shared: bool  # Each worker of the cluster takes its part.


def method(config: Config, *, is_beam_job: bool = False) -> str:
    """data.siblings, as far as the model and this machine allow. Beam's workers bring their own TensorFlow."""
    if config.data.val_split == "hash" or config.data.source in SYNTHETIC:
        return "none"
    has_backbone = getattr(config.model, "backbone", None) and (is_beam_job or importlib.util.find_spec("tensorflow"))
    return "pixels" if config.data.siblings == "features" and not has_backbone else config.data.siblings


def recipe(config: Config) -> list[object]:
    """What of the model decides the vectors, apart from its backbone's weights."""
    model = config.model
    return [model.summarizes_images, getattr(model, "four_blocks", True)]


class Embedder(NamedTuple):
    config: Config
    digests: np.ndarray  # Of each example's pixels.
    pixel_recipe: object
    cache_root: str
    user: str
    workers: Workers
    write: Callable[[np.ndarray, list[str], str, int], Dataset]  # Takes rows, their ids, a folder and a shard's size.

    def for_siblings(self, rows: np.ndarray) -> np.ndarray:
        """The vectors that siblings are found by."""
        cache = self._cache(CACHE_NAME, recipe(self.config))
        table, vectors = self._filled(cache, rows, is_for_siblings=True), None
        for part in np.array_split(np.argsort(table["pack"], kind="stable"), len(rows) // 10_000 + 1):
            values = content_cache.read(content_cache.take(table, part))  # In parts, so that they are held only once.
            if None in values:
                raise content_cache.LostError(cache.folder)
            found = np.frombuffer(b"".join(filter(None, values)), np.float16).reshape(len(part), -1)
            vectors = np.empty((len(rows), found.shape[1]), np.float16) if vectors is None else vectors
            vectors[part] = found
        return np.asarray(vectors)

    def for_training(self) -> None:
        """Leaves the model's own features in the cache."""
        cache = self._cache(DONE_CACHE_NAME, [self.config.model.name, self.config.runtime.precision])
        self._filled(cache, np.unique(self.digests, return_index=True)[1], is_for_siblings=False)

    def _cache(self, name: str, own: list[object]) -> Cache:
        return Cache(self.cache_root, name, [self.pixel_recipe, own, pretrained.digest_for(self.config)], self.user)

    def _filled(self, cache: Cache, rows: np.ndarray, *, is_for_siblings: bool) -> Table:
        keys, workers = list(map(str, self.digests[rows].tolist())), self.workers
        found, table = cache.find(keys)
        has_peers = cluster.task()[1] > 1 and not workers.tpu and not workers.has_options
        # The chief of a cluster does last whatever the others have left, so it waits for none of them.
        for is_shared in (True, False) if has_peers else (False,):
            if len(new := np.setdiff1d(np.arange(len(rows)), found)):
                folder = storage.join(workers.shared if is_shared else workers.folder, f"new-{uuid.uuid4().hex[:8]}")
                size = min(MOST_IN_A_CALL, math.ceil(len(new) / LEAST_CALLS))
                images = self.write(rows[new], [keys[place] for place in new], folder, size)
                place = cache, self.cache_root, self.user
                self._run(Job(self.config, folder, is_for_siblings, *place, workers.tpu, is_shared), images)
                found, table = cache.find(keys)
        if len(found) < len(keys):
            raise content_cache.LostError(cache.folder)
        return table

    def _run(self, job: Job, images: Dataset) -> None:
        if self.workers.has_options:
            log.info("Computing the frozen features of %s images as a Beam job.", f"{images.size:,}")
            pretrained.keep(job.config, job.folder, only=pretrained.TRAINING)
            calls = [self.workers.submit(_on_worker, job, own) for own in images.by_shard()]
            self.workers.run(calls, is_large=True, threads=1, needs_tensorflow=True)
            return
        path = storage.join(self.cache_root if job.is_shared else job.folder, JOB_FILE)
        storage.write_bytes(path, pickle.dumps((job, images)), durable=False)
        try:
            _run_here(path)
        finally:
            storage.remove(path)


def helper(cache_root: str) -> Callable[[], None]:
    """For a worker that waits for the chief. Each call does its part of the chief's job, if there is a new one."""
    path, done = storage.join(cache_root, JOB_FILE), set[str]()

    def help_once() -> None:
        try:
            checksum = storage.checksum(path)
        except FileNotFoundError:
            return
        if checksum not in done:
            done.add(checksum)
            _run_here(path)

    return help_once


def _run_here(path: str) -> None:
    processes.run_module(MODULE, [f"--job={path}", f"--verbose={is_verbose()}"])


def _on_worker(*arguments: Any) -> None:
    importlib.import_module(MODULE).on_worker(*arguments)  # By name, since only the trainer may need TensorFlow.
