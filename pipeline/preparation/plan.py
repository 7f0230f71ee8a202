"""Cuts a source into chunks for the workers."""

import collections
import dataclasses
import itertools
import json
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from configs.schema import Config
from pipeline.dataset import SPLITS, Schema
from pipeline.files import storage
from pipeline.formats import mask_classes, masks
from pipeline.preparation import splitting
from pipeline.sources.items import BLOCK_BYTES, ArrayBlock, FileExample

MAX_FILES_PER_CHUNK = 256
STORED_BYTES_PER_CHUNK = 4 * BLOCK_BYTES


class Stored(NamedTuple):
    """Examples that are decoded already, with their facts: in an earlier dataset's shard, or in this job's survey."""

    path: str
    size: int
    rows: np.ndarray  # Which of its records, for each example.
    examples: np.ndarray  # Which of the source's examples.
    sha256: str = ""  # Of a shard.
    mask_numbers: str = ""  # How a shard's masks were numbered.

    def without(self, examples: np.ndarray) -> "Stored":
        is_kept = ~np.isin(self.examples, examples)
        return self._replace(rows=self.rows[is_kept], examples=self.examples[is_kept])


class Chunk(NamedTuple):
    """A worker's unit of work: image files, or the path of a block of arrays."""

    number: int
    starts: dict[str, int]  # How many examples of each split come before this chunk, if it has no `positions`.
    examples: tuple[FileExample, ...] = ()
    arrays_path: str | None = None
    positions: np.ndarray | None = None  # Each example's place in its split.
    stored: tuple[Stored, ...] = ()  # Where all of `examples` are, in their order, if their files need not be read.


@dataclasses.dataclass(frozen=True)
class Plan:
    """What every worker needs to know."""

    config: Config
    work_folder: str
    shard_folder: str
    counts: dict[str, int]
    has_several_labels: bool = False
    has_columns: bool = False
    has_groups: bool = False
    is_survey: bool = False  # A first job that only decodes, since what it finds decides the splits and the shards.
    classes_of_masks: mask_classes.Classes | None = None
    mean_stored_bytes: int | None = None  # Of an encoded example.

    @property
    def schema(self) -> Schema:
        schema = Schema.from_config(self.config.data, has_several_labels=self.has_several_labels)
        if (found := self.classes_of_masks) is None:
            return schema
        return dataclasses.replace(schema, classes=found.names, ignore_label=masks.IGNORED, colours=found.colours or ())

    @property
    def mask_numbers(self) -> str:
        return json.dumps(sorted(self.classes_of_masks.numbers.items())) if self.classes_of_masks else ""

    @property
    def examples_per_shard(self) -> int:
        example_bytes = self.mean_stored_bytes or self.schema.example_bytes
        return max(1, int(self.config.data.shard_megabytes * 2**20) // example_bytes)

    def shard_count(self, split: str) -> int:
        return math.ceil(self.counts[split] / self.examples_per_shard)


def plan_files(
    examples: list[FileExample], config: Config, stored: Sequence[Stored], left_out: np.ndarray
) -> tuple[list[Chunk], dict[str, int]]:
    splits = np.fromiter((SPLITS.index(example.split) for example in examples), np.int8, len(examples))
    splits[left_out] = -1
    positions, counts = np.zeros(len(examples), int), {}
    for code, split in enumerate(SPLITS):
        if len(rows := np.flatnonzero(splits == code)):
            positions[rows], counts[split] = np.arange(len(rows)), len(rows)
    groups: list[list[Stored]] = []
    for part in stored:
        if not groups or part.size + sum(other.size for other in groups[-1]) > STORED_BYTES_PER_CHUNK:
            groups.append([])
        groups[-1].append(part)
    work = [(rows, ()) for rows in rows_to_decode(len(examples), config, stored, left_out.tolist())]
    work_stored = [(np.concatenate([part.examples for part in group]), tuple(group)) for group in groups]
    chunks = [
        Chunk(number, {}, tuple(map(examples.__getitem__, rows.tolist())), positions=positions[rows], stored=parts)
        for number, (rows, parts) in enumerate([*work, *work_stored])
    ]
    return chunks, counts


def rows_to_decode(
    count: int, config: Config, stored: Sequence[Stored], left_out: Sequence[int] = ()
) -> list[np.ndarray]:
    """The examples that are stored nowhere, a chunk at a time."""
    is_wanted = np.ones(count, bool)
    is_wanted[np.concatenate([np.array(left_out, int), *(part.examples for part in stored)])] = False
    rows = np.flatnonzero(is_wanted)
    size = min(MAX_FILES_PER_CHUNK, max(1, BLOCK_BYTES // Schema.from_config(config.data).example_bytes))
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def plan_arrays(
    blocks: Iterable[ArrayBlock], config: Config, work_folder: str, *, carve: bool = True
) -> tuple[list[Chunk], dict[str, int]]:
    # Small images that are stored enlarged must not make a chunk outgrow a worker's memory.
    most_rows = max(1, 4 * BLOCK_BYTES // Schema.from_config(config.data).example_bytes)
    staged: list[tuple[str, str, list[str]]] = []
    seen: collections.Counter[str] = collections.Counter()
    with ThreadPoolExecutor(1) as writer:  # One part is written while the next is unpacked, and no more are held.
        written: Future[None] = writer.submit(lambda: None)
        for split, arrays in blocks:
            for first in range(0, len(next(iter(arrays.values()))), most_rows):
                part = {name: array[first : first + most_rows] for name, array in arrays.items()}
                rows = range(seen[split], seen[split] + len(next(iter(part.values()))))
                path = storage.join(work_folder, f"arrays-{len(staged)}")
                written.result()
                written = writer.submit(write_arrays, path, part)
                staged.append((path, split, [array_id(split, row) for row in rows]))
                seen[split] = rows.stop
        written.result()
    names = [name for _, split, ids in staged if split == "train" for name in ids]
    carved = set(itertools.compress(names, splitting.by_hash(names, set(seen), config.data))) if carve else set()
    chunks: list[Chunk] = []
    counts: collections.Counter[str] = collections.Counter()
    for path, split, ids in staged:
        splits = ["val" if name in carved else split for name in ids]
        write_arrays(f"{path}.names", {"ids": np.array(ids), "splits": np.array(splits)})
        chunks.append(Chunk(len(chunks), dict(counts), arrays_path=path))
        counts.update(splits)
    return chunks, dict(counts)


def array_id(split: str, row: int) -> str:
    """The id of an example that has no file, from its place in the source's own split."""
    return f"{split}-{row:05d}"


def write_arrays(path: str, arrays: dict[str, np.ndarray]) -> None:
    """A line of JSON, then the raw values. np.savez would copy them twice and checksum them, at four times the cost."""
    layout = json.dumps([[name, array.dtype.str, array.shape] for name, array in arrays.items()])
    storage.write_parts(path, [f"{layout}\n".encode(), *map(np.ascontiguousarray, arrays.values())], durable=False)


def read_arrays(path: str) -> dict[str, np.ndarray]:
    content, arrays = storage.read_bytes(path), {}
    offset = content.index(b"\n") + 1
    for name, dtype, shape in json.loads(content[:offset]):
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return arrays
