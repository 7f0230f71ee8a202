"""Gives each image of a source the vector that its siblings are found by. A backbone runs in a child process."""

import importlib.util
import os
import pickle
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from configs.schema import Config
from pipeline.artifacts import pretrained
from pipeline.console import processes
from pipeline.console.command import is_verbose
from pipeline.dataset import Dataset
from pipeline.files import content_cache, storage
from pipeline.files.content_cache import Cache
from pipeline.preparation.loading import Loaded
from pipeline.sources.synthetic import SYNTHETIC

CACHE_NAME = "likeness"
WIDTH = 1024  # At most so many of the features are kept, evenly spread, in float16.


class Job(NamedTuple):
    """For trainer.running.embed."""

    config: Config
    images: Dataset  # Each one's id is its key in `cache`.
    cache: Cache
    cache_root: str


def method(config: Config) -> str:
    """data.siblings, as far as the model and this machine allow."""
    if config.data.val_split == "hash" or config.data.source in SYNTHETIC:
        return "none"
    has_backbone = getattr(config.model, "backbone", None) and importlib.util.find_spec("tensorflow")
    return "pixels" if config.data.siblings == "features" and not has_backbone else config.data.siblings


def recipe(config: Config) -> list[object]:
    """What of the model decides the vectors, apart from its backbone's weights."""
    model = config.model
    return [model.summarizes_images, getattr(model, "four_blocks", True)]


def features(
    loaded: Loaded, rows: np.ndarray, config: Config, place: tuple[str, object, str], write: Callable[..., Dataset]
) -> np.ndarray:
    """Of some rows. `place` is a cache's root, the pixels' recipe and its user. `write(rows, ids)` makes a dataset."""
    root, pixels, user = place
    cache = Cache(root, CACHE_NAME, [pixels, recipe(config), pretrained.digest_for(config)], user)
    keys = list(map(str, loaded.table["digest"][rows].tolist()))
    found, table = cache.find(keys)
    if len(new := np.setdiff1d(np.arange(len(rows)), found)):
        job = Job(config, write(rows[new], [keys[place] for place in new]), cache, root)
        with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
            storage.write_bytes(path := os.path.join(scratch, "job"), pickle.dumps(job), durable=False)
            processes.run_module("trainer.running.embed", [f"--job={path}", f"--verbose={is_verbose()}"])
        found, table = cache.find(keys)
    values = content_cache.read(table) if len(found) == len(keys) else [None]
    if None in values:
        raise content_cache.LostError(cache.folder)
    return np.frombuffer(b"".join(filter(None, values)), np.float16).reshape(len(keys), -1)
