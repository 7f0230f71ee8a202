"""The job's steps. Workers spill records to files, so that only names pass through the shuffle."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from configs.errors import InputError
from pipeline.dataset import COLUMNS, GROUP
from pipeline.files import storage
from pipeline.formats import images, records
from pipeline.preparation import facts, statistics
from pipeline.preparation.facts import Facts
from pipeline.preparation.loading import LoadedChunk, load_chunk
from pipeline.preparation.plan import Chunk, Plan, write_arrays
from pipeline.preparation.splitting import seeded_hashes

# The spill file's number, the offset and length of one shard's part of it, and whether it has 16-bit pixels.
Piece = tuple[int, int, int, bool]

_WORD = np.dtype("<i8")
_WRITE_BYTES = 2**21


def report_path(job: Plan, chunk_number: int) -> str:
    return storage.join(job.work_folder, f"report-{chunk_number}.json")


def signatures_path(job: Plan, chunk_number: int) -> str:
    return storage.join(job.work_folder, f"signatures-{chunk_number}")


def failure_path(job: Plan) -> str:
    return storage.join(job.work_folder, "failure.txt")


def surveyed_path(job: Plan, chunk_number: int) -> str:
    return storage.join(job.work_folder, f"surveyed-{chunk_number}")


def survey_chunk(chunk: Chunk, job: Plan) -> None:
    """Decodes a chunk, and leaves its records and facts for the job that follows."""
    loaded, path = _load(chunk, job), surveyed_path(job, chunk.number)
    framed = records.frame_all(records.encode_examples(loaded.contents)) if loaded.ids else []
    storage.write_parts(path, framed, durable=False)
    facts.write_beside(path, "", loaded.facts or Facts.join([]))
    report = {"kept": loaded.rows, "bytes": sum(map(len, framed)), "rejected": [r._asdict() for r in loaded.rejected]}
    if chunk.arrays_path:
        report["examples"] = list(zip(loaded.ids, loaded.splits.tolist(), strict=True))
        report["labels"] = loaded.labels
    storage.write_bytes(f"{path}.json", json.dumps(report).encode(), durable=False)


def spill_chunk(chunk: Chunk, job: Plan) -> Iterator[tuple[str, Piece]]:
    """Encodes a chunk into one file, ordered by shard, and yields where each shard's part lies."""
    loaded = _load(chunk, job)
    with ThreadPoolExecutor() as threads:  # NumPy's sums and the disk leave the GIL to the per-example work.
        report = threads.submit(statistics.describe_chunk, loaded, job.schema)
        parts = _encode_by_shard(loaded, job)
        spilled = threads.submit(storage.write_parts, _spill_path(job, chunk.number), parts.values(), durable=False)
        if chunk.arrays_path:  # They have had no survey.
            rows = map(b"".join, zip(*loaded.contents.values(), strict=True))
            digests = np.fromiter(map(facts.digest_of, rows), np.uint64, len(loaded.ids))
            write_arrays(
                signatures_path(job, chunk.number), {"digests": digests, "labels": np.array(loaded.labels, int)}
            )
        storage.write_bytes(report_path(job, chunk.number), json.dumps(report.result()).encode(), durable=False)
        spilled.result()
    offset = 0
    for name, part in parts.items():
        yield name, (chunk.number, offset, len(part), _must_deepen(loaded, job))
        offset += len(part)


def write_shard(group: tuple[str, Iterable[Piece]], job: Plan) -> None:
    """Gathers one shard's pieces and sorts them, so the bytes don't depend on who wrote what, or when."""
    name, pieces = group[0], sorted(group[1])
    contents = [storage.read_bytes(_spill_path(job, number), start, length) for number, start, length, _ in pieces]
    places = np.concatenate([_places(content, number) for number, content in enumerate(contents)])
    if not len(places):
        return
    order = np.argsort(places[:, 0], kind="stable")
    places = places[order, 1:]
    is_deep = any(piece[3] for piece in pieces)
    rows = max(1, _WRITE_BYTES // (job.mean_stored_bytes or job.schema.example_bytes))
    hashes, sizes = {"sha256": hashlib.sha256(), "md5": hashlib.md5(usedforsecurity=False)}, []

    def blocks(hasher: ThreadPoolExecutor) -> Iterator[bytes]:
        for first in range(0, len(places), rows):
            # Three lists, since a list for each record would keep the garbage collector busy.
            spans = zip(*places[first : first + rows].T.tolist(), strict=True)
            block = b"".join([contents[number][start:end] for number, start, end in spans])
            block = b"".join(records.frame(_deepen(p, job)) for p in records.unframe(block)) if is_deep else block
            for digest in hashes.values():
                hasher.submit(digest.update, block)
            sizes.append(len(block))
            yield block

    path = storage.join(job.shard_folder, f"{name}.tfrecord")
    with ThreadPoolExecutor(1) as hasher:  # One thread keeps the blocks in order.
        storage.write_parts(path, blocks(hasher))
    if known := [Facts.from_bytes(tail) for tail in map(_tail, contents) if tail]:
        facts.write_beside(path, hashes["sha256"].hexdigest(), Facts.join(known).take(order))
    entry = {"examples": len(places), "bytes": sum(sizes), **{kind: h.hexdigest() for kind, h in hashes.items()}}
    storage.write_bytes(storage.join(job.work_folder, "shards", name), json.dumps(entry).encode(), durable=False)


def _load(chunk: Chunk, job: Plan) -> LoadedChunk:
    try:
        return load_chunk(chunk, job)
    except InputError as error:
        # Runners wrap exceptions beyond recognition, so the message travels in a file.
        storage.write_bytes(failure_path(job), str(error).encode(errors="backslashreplace"))
        raise


def _must_deepen(loaded: LoadedChunk, job: Plan) -> bool:
    return loaded.is_deep and job.schema.storage == "raw"  # A PNG says its own depth.


def _shard_name(split: str, number: int) -> str:
    return f"{split}-{number:05d}"


def _spill_path(job: Plan, chunk_number: int) -> str:
    return storage.join(job.work_folder, f"spill-{chunk_number}")


def _encode_by_shard(loaded: LoadedChunk, job: Plan) -> dict[str, bytes]:
    columns: dict[str, Sequence[Any]] = {**loaded.contents, "id": list(map(str.encode, loaded.ids))}
    if loaded.labels:
        columns["label"] = loaded.labels
    if job.has_several_labels:
        columns["labels"] = loaded.label_lists
    if job.has_columns:
        columns[COLUMNS] = [json.dumps(dict(cells)).encode() for cells in loaded.columns]
    if job.has_groups:
        columns[GROUP] = list(map(str.encode, loaded.groups))
    parts: dict[str, bytes] = {}
    if _must_deepen(loaded, job):  # One 16-bit file makes the whole dataset 16-bit, so every shard must hear of it.
        parts = {_shard_name(s, n): _pack([], []) for s in job.counts for n in range(job.shard_count(s))}
    for name, rows, keys in _deal(loaded, job):
        tail = loaded.facts.take(rows).to_bytes() if loaded.facts else b""
        chosen = rows.tolist()  # A shard at a time, so that a chunk's pixels are held twice and not four times.
        own = {field: list(map(column.__getitem__, chosen)) for field, column in columns.items()}
        parts[name] = _pack(keys, records.frame_all(records.encode_examples(own)), tail)
    return parts


def _deal(loaded: LoadedChunk, job: Plan) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each shard's name, its rows and their sort keys. Train is shuffled; the other splits keep the source's order."""
    for split in job.counts:
        rows = np.flatnonzero(loaded.splits == split)
        if split == "train":
            keys = seeded_hashes(job.config.data.seed, "order", [loaded.ids[row] for row in rows.tolist()])
            shards = keys % job.shard_count(split)
        else:
            keys = loaded.positions[rows]
            shards = keys // job.examples_per_shard
        for shard in np.unique(shards).tolist():
            yield _shard_name(split, shard), rows[shards == shard], keys[shards == shard]


def _pack(keys: Any, framed: list[bytes], tail: bytes = b"") -> bytes:
    """A piece: the number of records, their sort keys, their lengths, the records, and any facts about them."""
    index = np.concatenate([np.asarray(part, _WORD) for part in ([len(framed)], keys, list(map(len, framed)))])
    return b"".join([index.tobytes(), *framed, tail])


def _tail(piece: bytes) -> bytes:
    ends = _places(piece, 0)[:, -1]
    return piece[ends[-1] :] if len(ends) else b""


def _places(piece: bytes, number: int) -> np.ndarray:
    """A row per record: its sort key, `number`, and where in the piece it starts and ends."""
    index = np.frombuffer(piece, _WORD, 1 + 2 * int(np.frombuffer(piece, _WORD, 1)[0]))
    keys, lengths = index[1:].reshape(2, -1)
    ends = index.nbytes + np.cumsum(lengths)
    return np.column_stack([keys, np.full_like(keys, number), ends - lengths, ends])


def _deepen(payload: bytes, job: Plan) -> bytes:
    features, schema = records.decode_example(payload, lists=["labels"]), job.schema
    for name in schema.fields_of("picture"):
        if len(features[name]) == math.prod(schema.shapes[name]):
            features[name] = images.to_depth(np.frombuffer(features[name], np.uint8), "uint16").tobytes()
    return records.encode_example(features)
