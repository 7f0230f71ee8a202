"""Cuts large training images into tiles, as a dataset of its own that a model of the tile's size learns from."""

import contextlib
import dataclasses
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import buckets, storage
from pipeline.formats import images, masks
from pipeline.formats.tiling import Tiling
from pipeline.schema import Schema
from trainer.running import frozen_features

VERSION = 1
LEAST_PLAIN, TILES_PER_SHARD = 3, 64


def open_tiles(whole: Dataset, tiling: Tiling, model_dir: str) -> Dataset:
    """Every worker may write them, since all write the same bytes."""
    schema = dataclasses.replace(whole.schema.at_size(tiling.tile), storage="encoded")
    home = frozen_features.writable_places(whole, model_dir)[0]
    folder = storage.join(home, place := f"tiles/{whole.content_digest[:12]}")
    path = storage.join(folder, "{}-{}x{}.json".format(VERSION, *tiling.tile))
    if (shards := frozen_features.finished(path)) is None:
        shards, rows = [], list[dict[str, Any]]()
        for number, example in enumerate(whole.examples("train"), 1):
            rows += _tiles_of(example, schema, tiling, np.random.RandomState(zlib.crc32(example["id"].encode())))
            if len(rows) >= TILES_PER_SHARD or number == whole.count("train"):
                shards.append(
                    frozen_features.write_shard(folder, "train", {n: [row[n] for row in rows] for n in rows[0]})
                )
                rows = []
        with contextlib.suppress(buckets.ConflictError):
            storage.write_bytes(path, json.dumps(shards).encode())
    manifest = {
        "schema": schema.to_json(),
        "splits": {"train": {"shards": [own | {"path": f"{place}/{own['path']}"} for own in shards]}},
    }
    tiles = Dataset(home, manifest | {"fingerprint": whole.manifest["fingerprint"]})
    counts = (f"{own:,}" for own in (len(tiling.corners), tiles.count("train")))
    log.info(
        "Each image is predicted in %s tiles. Training takes %s: all that hold an object, and some others.", *counts
    )
    return tiles


def _tiles_of(example: dict[str, Any], schema: Schema, tiling: Tiling, random: Any) -> Iterator[dict[str, Any]]:
    def cut(corner: np.ndarray, shrinkage: int = 1) -> dict[str, Any]:
        return {name: own.cut(example[name], corner, tiling.tile, shrinkage) for name, own in schema.fields.items()}

    (*_, (name, field)), tiles = schema.fields.items(), [cut(corner) for corner in tiling.corners]
    # A tile is plain if it has no box, or if its mask holds what most of the others' do.
    held = [tuple(field.classes_in(own[name])) for own in tiles]
    usual = max(sorted(own for own in held if len(own) <= field.is_spatial), key=held.count, default=None)
    plain = [row for row, own in enumerate(held) if own == usual]
    skipped = set(random.permutation(plain)[max(LEAST_PLAIN, len(tiles) - len(plain)) :].tolist())
    kept = [own for row, own in enumerate(tiles) if row not in skipped]
    for own in kept + ([] if field.is_spatial else [cut(np.zeros(2, int), tiling.shrinkage)]):
        row = {n: kind.encode(own[n]) for n, kind in schema.fields.items() if not kind.is_spatial}
        row |= {
            n: (masks.encode if kind.is_categorical else images.encode_quickly)(own[n])
            for n, kind in schema.spatial.items()
        }
        yield row | {"id": example["id"].encode()}
