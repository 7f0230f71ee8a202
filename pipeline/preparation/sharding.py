"""Deals the examples to shards, and has those written from the cache. The bytes don't depend on who wrote what."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from configs.schema import Data
from pipeline.dataset import SPLITS, facts_path
from pipeline.files import content_cache, storage
from pipeline.files.content_cache import Table
from pipeline.formats import images, records
from pipeline.machines.capacity import usable_cores
from pipeline.preparation.loading import Loaded
from pipeline.preparation.splitting import Assignment, seeded_hashes
from pipeline.preparation.workers import Workers
from pipeline.schema import COLUMNS, GROUP
from pipeline.sources.items import SourceFile
from pipeline.tasks.base import Task

WRITTEN_AT_ONCE = 2**21


class _Shard(NamedTuple):
    path: str
    places: Table
    files: dict[tuple[int, int], SourceFile]  # By row and field, where a record holds its source file as it is.
    values: list[Any]  # For `Task.to_columns`.
    columns: dict[str, list[bytes]]


def write(
    loaded: Loaded,
    assigned: Assignment,
    values: Sequence[Any],
    task: Task,
    data: Data,
    folder: str,
    workers: Workers,
    most_per_shard: int = 2**62,
) -> dict[str, Any]:
    """Returns the manifest's `splits`."""
    examples, table, schema = loaded.examples, loaded.table, task.schema
    example_bytes = schema.at_depth("uint8").example_bytes if schema.storage == "raw" else int(table["bytes"].mean())
    per_shard = min(most_per_shard, max(1, int(data.shard_megabytes * 2**20) // max(1, example_bytes)))
    has_columns, has_groups = any(example.columns for example in examples), any(assigned.groups)
    calls, owners = [], []
    for split in SPLITS:
        shards = _deal(np.flatnonzero(assigned.splits == split), split, loaded, per_shard, data.seed)
        for number, rows in shards.items():
            own = [examples[row] for row in rows.tolist()]
            columns = {"id": [example.id.encode() for example in own]}
            columns |= {COLUMNS: [json.dumps(dict(e.columns)).encode() for e in own]} if has_columns else {}
            columns |= {GROUP: [assigned.groups[row].encode() for row in rows]} if has_groups else {}
            places = {name: table[name][rows] for name in ("pack", "start", "length", "crc", "parts", "bytes")}
            kept = list(map(tuple, np.argwhere(places["parts"] == 0).tolist()))
            files = dict(zip(kept, workers.reachable([own[row].files[field] for row, field in kept]), strict=True))
            path = storage.join(folder, f"{split}-{number:05d}.tfrecord")
            shard = _Shard(path, places, files, [values[row] for row in rows.tolist()], columns)
            calls.append(workers.submit(_write_shard, shard, task))
            owners.append(split)
        if shards and schema.holds_images:
            _write_facts(facts_path(folder, split), loaded, np.concatenate(list(shards.values())))
    entries = workers.run(calls, is_large=loaded.is_large, threads=usable_cores())
    if None in entries:
        raise content_cache.LostError(table["pack"][0].rpartition("/")[0])
    by_split = {split: [own for own, owner in zip(entries, owners, strict=True) if owner == split] for split in owners}
    return {split: {"examples": sum(s["examples"] for s in own), "shards": own} for split, own in by_split.items()}


def _deal(rows: np.ndarray, split: str, loaded: Loaded, per_shard: int, seed: int) -> dict[int, np.ndarray]:
    """Each shard's rows. Train is shuffled; the other splits keep the source's order."""
    keys = np.arange(len(rows))
    numbers = keys // per_shard
    if split == "train":
        keys = seeded_hashes(seed, "order", [loaded.examples[row].id for row in rows.tolist()])
        numbers = keys % math.ceil(len(rows) / per_shard)
    order = np.lexsort((keys, numbers))
    found, starts = np.unique(numbers[order], return_index=True)
    return dict(zip(found.tolist(), np.split(rows[order], starts[1:]), strict=False))


def _write_facts(path: str, loaded: Loaded, rows: np.ndarray) -> None:
    files = [own.files[0].name if own.files else "" for own in map(loaded.examples.__getitem__, rows.tolist())]
    keys = b"".join(bytes.fromhex(key[:16].decode()) or bytes(8) for key in loaded.table["key"][rows].tolist())
    facts = {"name": np.array(list(map(os.fsencode, files))), "key": np.frombuffer(keys, "<u8")}
    content_cache.write_table(
        path, facts | {"digest": loaded.table["digest"][rows], "size": loaded.table["sizes"][rows, 0]}
    )


def _write_shard(shard: _Shard, task: Task) -> dict[str, Any] | None:
    """Returns its entry in the manifest, or None if the cache has lost a value."""
    schema, cached, parts = task.schema, content_cache.read(shard.places), shard.places["parts"]
    if None in cached:
        return None
    hashes, sizes = {"sha256": hashlib.sha256(), "md5": hashlib.md5(usedforsecurity=False)}, []
    step, ends = max(1, WRITTEN_AT_ONCE // int(shard.places["bytes"].mean())), parts.cumsum(axis=1)

    def column(index: int, name: str, rows: slice) -> list[bytes]:
        spans = zip(cached[rows], (ends - parts)[rows, index].tolist(), ends[rows, index].tolist(), strict=True)
        stored = [(value or b"")[start:end] for value, start, end in spans]
        stored = [own or shard.files[row, index].read() for row, own in enumerate(stored, rows.start)]
        if schema.storage == "raw" and name in schema.images and (field := schema.images[name]).dtype != "uint8":
            # One 16-bit file makes the whole dataset 16-bit. A PNG says its own depth.
            typed = (np.frombuffer(own, field.dtype if len(own) == field.nbytes else "uint8") for own in stored)
            return [images.to_depth(pixels, field.dtype).tobytes() for pixels in typed]
        return stored

    def blocks() -> Iterator[bytes]:
        for rows in (slice(first, first + step) for first in range(0, len(cached), step)):
            stored = {name: column(index, name, rows) for index, name in enumerate(schema.shapes)}
            columns = task.to_columns(stored, shard.values[rows]) | {n: own[rows] for n, own in shard.columns.items()}
            block = b"".join(records.frame_all(records.encode_examples(columns)))
            for digest in hashes.values():
                digest.update(block)
            sizes.append(len(block))
            yield block

    storage.write_parts(shard.path, blocks())
    entry = {"path": "/".join(shard.path.split("/")[-2:]), "examples": len(cached), "bytes": sum(sizes)}
    return entry | {kind: digest.hexdigest() for kind, digest in hashes.items()}
