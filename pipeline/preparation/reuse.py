"""Finds the examples that an earlier dataset already holds, by their files' checksums."""

import contextlib
import hashlib
import json
import os
import posixpath
import re

import numpy as np
import PIL

from configs.errors import InputError
from configs.schema import Config
from pipeline.dataset import MANIFEST, Dataset
from pipeline.files import storage
from pipeline.preparation import facts
from pipeline.preparation.plan import Stored
from pipeline.sources.items import FileExample

MOST_DATASETS = 3
# The keys that decide what is stored of a file. Labels, ids and splits are written afresh each time.
_PIXEL_KEYS = ("kind", "height_width", "channels", "target_channels", "input_side", "interpolation", "storage", "fit")
_FINGERPRINT_DIGITS = 12


def reuse_key(config: Config, stage_version: int) -> str:
    """Equal for two datasets if the same file gives the same stored pictures and facts in both."""
    settings = [getattr(config.data, key) for key in (*_PIXEL_KEYS, "converts_profiles")]
    parts = [stage_version, facts.FACTS_VERSION, PIL.__version__, config.limits.max_megapixels, settings]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def find_stored(examples: list[FileExample], data_dir: str, fingerprint: str, key: str) -> list[Stored]:
    datasets = [found for found in map(_open, _folders(data_dir, fingerprint)) if found]
    datasets = [dataset for dataset in datasets if dataset.manifest.get("reuse_key") == key and examples]
    datasets.sort(key=lambda dataset: abs(sum(map(dataset.count, dataset.splits)) - len(examples)))
    if not datasets:
        return []
    keys = np.array([facts.key_of([file.checksum for file in example.files]) for example in examples], "S16")
    order = np.argsort(keys)
    keys, is_open = keys[order], keys[order] != np.array(facts.NO_KEY, "S16")
    stored = []
    for dataset in datasets[:MOST_DATASETS]:
        for shard in (shard for shards in dataset.splits.values() for shard in shards):
            known = facts.read_beside(shard.path, shard.sha256) if is_open.any() else None
            if known is None:
                continue
            held, rows = np.unique(known.table["key"].copy().view("S16"), return_index=True)
            starts, ends = (np.searchsorted(keys, held, side) for side in ("left", "right"))
            # Copies of one file share a record: a run of places in `keys` for each.
            counts = ends - starts
            places = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
            rows, places = np.repeat(rows, counts)[is_open[places]], places[is_open[places]]
            is_open[places] = False
            if len(places):
                numbers = dataset.manifest.get("mask_numbers", "")
                stored.append(Stored(shard.path, shard.size, rows, order[places], shard.sha256, numbers))
    return stored


def _folders(data_dir: str, fingerprint: str) -> list[str]:
    """The folder itself and, where it is named for its fingerprint, those of other fingerprints beside it."""
    parent, name = posixpath.split(data_dir)
    if not name.endswith(fingerprint[:_FINGERPRINT_DIGITS]):
        return [data_dir]
    stem = name[:-_FINGERPRINT_DIGITS]
    if storage.is_remote(parent):
        names = [entry.name.removesuffix(f"/{MANIFEST}") for entry in storage.list_files(parent)]
    else:
        names = sorted(os.listdir(parent))
    sibling = re.compile(f"{re.escape(stem)}[0-9a-f]{{{_FINGERPRINT_DIGITS}}}|{re.escape(stem.removesuffix('-'))}")
    return [storage.join(parent, name) for name in names if sibling.fullmatch(name)]


def _open(folder: str) -> Dataset | None:
    with contextlib.suppress(InputError, OSError):  # Another dataset's trouble is no reason to stop.
        dataset = Dataset.find(folder)
        if dataset and storage.is_remote(folder):
            dataset.verify()  # It costs one listing, and remote workers have no files to fall back on.
        return dataset
    return None
