"""Has every example of a source decoded, or finds that it was. What comes of it decides the splits and the shards."""

import collections
import json
from typing import Any, NamedTuple

import numpy as np
import PIL

from configs.errors import InputError
from configs.schema import Config
from pipeline.console.command import log
from pipeline.files import content_cache
from pipeline.files.content_cache import Cache, Table
from pipeline.machines.capacity import usable_cores
from pipeline.preparation import converting
from pipeline.preparation.workers import BEAM_FROM_FILES, Workers
from pipeline.sources.items import BLOCK_BYTES, Contents, FileExample, Rejection
from pipeline.tasks.base import Task

CACHE_NAME = "images"
MOST_FILES_A_CALL = 256
BEAM_FROM_BYTES = 16 * 2**20  # Of arrays.
# Codecs, hashes and file I/O release the GIL, so threads fill the cores with no start-up cost.
# A process takes seconds to import Beam, which only a long job earns back.
PROCESSES_FROM_FILES = 20_000


class Loaded(NamedTuple):
    examples: list[FileExample]  # Those that could be read.
    table: Table  # For each, its facts and its place in a cache.
    rejected: list[Rejection]
    is_large: bool

    def extras(self) -> list[dict[str, Any]]:
        """The facts that have no fixed size. Most examples have none."""
        nothing: dict[str, Any] = {}
        return [json.loads(text) if text else nothing for text in self.table.get("extra", [""] * len(self.examples))]


def recipe(task: Task, config: Config, stage_version: int) -> list[Any]:
    """All that decides what is stored of a file. Labels, ids and splits are written afresh each time."""
    schema, data = task.schema, config.data
    settings = [data.input_side, data.converts_profiles, schema.fit, schema.interpolation, schema.storage]
    settings += [schema.background, str(data.mask_frame)]
    return [stage_version, PIL.__version__, config.limits.max_megapixels, schema.kind, schema.shapes, settings]


def load_files(examples: list[FileExample], task: Task, config: Config, cache: Cache, workers: Workers) -> Loaded:
    keys, example_bytes = list(map(converting.key_of, examples)), task.schema.example_bytes
    found, table = cache.find(keys)
    if len(found):
        log.info("%s of %s examples were decoded before.", f"{len(found):,}", f"{len(examples):,}")
    new = [examples[row] for row in np.setdiff1d(np.arange(len(examples)), found)]
    size, calls = min(MOST_FILES_A_CALL, max(1, BLOCK_BYTES // example_bytes)), []
    for chunk in (new[first : first + size] for first in range(0, len(new), size)):
        files = iter(workers.reachable([file for example in chunk for file in example.files]))
        chunk = [example._replace(files=tuple(next(files) for _ in example.files)) for example in chunk]
        calls.append(workers.submit(converting.convert_files, chunk, task, config, cache))
    is_large, is_long = len(new) >= BEAM_FROM_FILES, len(new) >= PROCESSES_FROM_FILES
    results = workers.run(calls, is_large=is_large, threads=usable_cores(), wants_processes=is_long)
    rejected = [rejection for own in results for rejection in own]
    if calls:
        found, table = cache.find(keys)
    if len(found) + len(rejected) < len(examples):
        raise content_cache.LostError(cache.folder)
    return Loaded([examples[row] for row in found], table, rejected, is_large)


def load_arrays(contents: Contents, task: Task, scratch: Cache, *, wants_thumbnails: bool) -> Loaded:
    """They need no decoding, and cost less to read again than to keep."""
    schema, examples, tables, seen = task.schema, [], [], collections.Counter[str]()
    most_rows = max(1, 4 * BLOCK_BYTES // schema.example_bytes)  # Small images may be stored enlarged.
    for split, arrays in contents.blocks:
        for first in range(0, len(arrays[schema.input_field]), most_rows):
            part = {name: array[first : first + most_rows] for name, array in arrays.items()}
            stored, facts = converting.convert_arrays(
                [part[name] for name in schema.shapes], schema, wants_thumbnails=wants_thumbnails
            )
            facts["parts"] = np.array([list(map(len, column)) for column in stored]).T
            values = list(map(b"".join, zip(*stored, strict=True)))
            tables.append(scratch.put([""] * len(values), values, facts | {"bytes": facts["parts"].sum(axis=1)}))
            labels = part["label"].tolist() if "label" in part else [None] * len(values)
            examples += [FileExample(array_id(split, n), split, (), own) for n, own in enumerate(labels, seen[split])]
            seen[split] += len(values)
    table = content_cache.join(tables)
    if contents.picks:
        rows = {example.id: row for row, example in enumerate(examples)}
        if missing := next((name for name in contents.picks if name not in rows), None):
            raise InputError(f"The index names {missing}, which is not among the source's {len(rows):,} examples.")
        examples = [*contents.picks.values()]
        table = content_cache.take(table, np.array([rows[name] for name in contents.picks]))
    return Loaded(examples, table, [], len(examples) * schema.example_bytes >= BEAM_FROM_BYTES)


def array_id(split: str, row: int) -> str:
    """The id of an example that has no file, from its place in the source's own split."""
    return f"{split}-{row:05d}"
