"""Loads one chunk's examples at the dataset's size, noting the files that cannot be used."""

import collections
import dataclasses
import hashlib
import json
import math

import numpy as np

from configs.errors import InputError
from pipeline.dataset import SPLITS, Schema
from pipeline.files import storage
from pipeline.formats import images, masks, records
from pipeline.preparation import converting, facts
from pipeline.preparation.converting import Converted
from pipeline.preparation.facts import Facts
from pipeline.preparation.plan import Chunk, Plan, Stored, read_arrays
from pipeline.sources.items import FileExample, Rejection


@dataclasses.dataclass
class LoadedChunk:
    """Columns with a row per example, since an object for each would cost more than MNIST's pixels do."""

    ids: list[str] = dataclasses.field(default_factory=list)
    splits: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], str))
    positions: np.ndarray = dataclasses.field(default_factory=lambda: np.array([], int))  # Within each one's split.
    labels: list[int] = dataclasses.field(default_factory=list)  # Empty where there are no classes.
    contents: dict[str, list[bytes]] = dataclasses.field(default_factory=dict)  # Each field's pixels, as stored.
    is_deep: bool = False  # Whether any are 16-bit.
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    warnings: list[dict[str, str]] = dataclasses.field(default_factory=list)
    sizes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rows: list[int] = dataclasses.field(default_factory=list)  # Which of the chunk's examples these are.
    label_lists: list[tuple[int, ...]] = dataclasses.field(default_factory=list)  # For several labels.
    columns: list[tuple[tuple[str, str], ...]] = dataclasses.field(default_factory=list)
    groups: list[str] = dataclasses.field(default_factory=list)
    facts: Facts | None = None  # Plain arrays have none: they cost less to read again.
    notes: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # What was not used, and in which file.
    class_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)  # For each mask, by class number.


def load_chunk(chunk: Chunk, job: Plan) -> LoadedChunk:
    schema = job.schema
    loaded = LoadedChunk(contents={name: [] for name in schema.shapes})
    if chunk.arrays_path:
        _load_arrays(chunk.arrays_path, job, loaded)
        loaded.positions = _positions(loaded.splits, chunk)
        return loaded
    known, is_numbered, first = [], [], 0
    for part in chunk.stored:
        rows = range(first, first + len(part.rows))
        found = _load_stored(part, schema, loaded)
        if found:
            loaded.rows += rows
        known.append(found or _load_files(chunk, rows, job, loaded))
        is_numbered += [bool(found and part.mask_numbers)] * len(known[-1].extras)
        first = rows.stop
    known.append(_load_files(chunk, range(first, len(chunk.examples)), job, loaded))
    is_numbered += [False] * len(known[-1].extras)

    examples = [chunk.examples[row] for row in loaded.rows]
    splits = np.array([example.split for example in chunk.examples])
    positions = _positions(splits, chunk) if chunk.positions is None else chunk.positions
    loaded.splits, loaded.positions = splits[loaded.rows], positions[loaded.rows]
    loaded.ids = [example.id for example in examples]
    loaded.labels = [example.label for example in examples if example.label is not None]
    loaded.label_lists = [example.labels for example in examples] if job.has_several_labels else []
    loaded.columns = [example.columns for example in examples]
    loaded.groups = [example.group or "" for example in examples]
    loaded.facts = Facts.join(known)
    _take_in(loaded.facts, examples, loaded)
    if job.classes_of_masks:
        _number_masks(loaded.facts, is_numbered, job, loaded)
    return loaded


def _positions(splits: np.ndarray, chunk: Chunk) -> np.ndarray:
    positions = np.zeros(len(splits), int)
    for split in SPLITS:
        rows = np.flatnonzero(splits == split)
        positions[rows] = chunk.starts.get(split, 0) + np.arange(len(rows))
    return positions


def _load_arrays(path: str, job: Plan, loaded: LoadedChunk) -> None:
    arrays, names = read_arrays(path), read_arrays(f"{path}.names")
    loaded.ids, loaded.splits = names["ids"].tolist(), names["splits"]
    loaded.labels = arrays["label"].tolist() if "label" in arrays else []
    if job.is_survey:
        loaded.rows, schema = list(range(len(loaded.ids))), job.schema
        pictures = zip(*(arrays[name] for name in schema.shapes), strict=True)
        loaded.facts = _gather([converting.convert_arrays(row, schema) for row in pictures], loaded)
        return
    for name, shape in job.schema.shapes.items():
        array = arrays[name]
        if job.schema.holds_images:
            loaded.sizes[f"{array.shape[2]}x{array.shape[1]}"] += len(array)
            if array.shape[1:] != shape:
                data = job.config.data
                array = np.stack([images.fit(row, shape, data.interpolation, data.fit) for row in array])
        loaded.is_deep |= array.itemsize == 2
        # Seen as one opaque value a row, the array becomes a list of bytes in a single call.
        loaded.contents[name] = np.ascontiguousarray(array).reshape(-1).view(f"V{array[0].nbytes}").tolist()


def _load_files(chunk: Chunk, rows: range, job: Plan, loaded: LoadedChunk) -> Facts:
    converted, schema = [], job.schema
    for row in rows:
        result = converting.convert_files(chunk.examples[row], schema, job.config)
        if isinstance(result, Rejection):
            loaded.rejected.append(result)
        else:
            loaded.rows.append(row)
            converted.append(result)
    return _gather(converted, loaded)


def _gather(converted: list[Converted], loaded: LoadedChunk) -> Facts:
    for name, column in loaded.contents.items():
        column += [example.contents[name] for example in converted]
    table = np.frombuffer(b"".join(example.row.tobytes() for example in converted), facts.ROW)
    return Facts(table, [json.dumps(example.extra).encode() if example.extra else b"" for example in converted])


def _load_stored(part: Stored, schema: Schema, loaded: LoadedChunk) -> Facts | None:
    """None if an earlier dataset's shard is gone or damaged, so that its examples' files must be read after all."""
    try:
        content = storage.read_bytes(part.path)
    except OSError:
        content = b""
    is_sound = content and (not part.sha256 or hashlib.sha256(content).hexdigest() == part.sha256)
    known = facts.read_beside(part.path, part.sha256) if is_sound else None
    if known is None:
        if not part.sha256:
            raise InputError(f"The job's own file {part.path} is gone. All workers must share that folder.")
        return None
    known, payloads = known.take(part.rows), list(records.unframe(content))
    del content  # It is as large as the payloads, and as their pictures.
    is_shallow = (~known.table["is_deep"] & (schema.storage == "raw")).tolist()
    widths = {name: 2 * math.prod(schema.shapes[name]) for name in schema.fields_of("picture")}
    for row, was_shallow in zip(part.rows.tolist(), is_shallow, strict=True):
        features = records.decode_features(payloads[row])
        for name, column in loaded.contents.items():
            value = features[name][0]
            # Other files made that dataset 16-bit. Both bytes of 257 x are x.
            column.append(value[::2] if was_shallow and len(value) == widths.get(name) else value)
    return known


def _take_in(known: Facts, examples: list[FileExample], loaded: LoadedChunk) -> None:
    loaded.is_deep = bool(known.table["is_deep"].any())
    sizes = collections.Counter(zip(*known.table["sizes"].reshape(-1, 2).T.tolist(), strict=True))
    loaded.sizes.update({f"{width}x{height}": count for (width, height), count in sizes.items() if width})
    for row, example in enumerate(examples):
        if known.extras[row]:
            extra = known.extra(row)
            loaded.notes += [(note, example.files[file].name) for file, note in extra.get("notes", ())]
            if "aspects" in extra:
                loaded.warnings.append({"name": example.files[0].name, "id": example.id, "reason": extra["aspects"]})


def _number_masks(known: Facts, is_numbered: list[bool], job: Plan, loaded: LoadedChunk) -> None:
    """Until the classes are known, a mask holds each pixel's rank among that mask's own values."""
    assert job.classes_of_masks
    column, is_raw = loaded.contents["mask"], job.schema.storage == "raw"
    for row, content in enumerate(column):
        extra = known.extra(row)
        numbers = job.classes_of_masks.to_numbers(np.array(extra["mask"]["values"][: len(extra["pixels"])]))
        loaded.class_pixels.append(np.bincount(numbers, extra["pixels"], masks.IGNORED + 1).astype(np.int64))
        if is_numbered[row] or (numbers == np.arange(len(numbers))).all():
            continue
        if is_raw:
            column[row] = numbers[np.frombuffer(content, np.uint8)].tobytes()
        else:
            column[row] = masks.encode(numbers[images.decode(content, name="mask", max_megapixels=math.inf)])
