"""Writes a dataset's index.csv, which reads back as the same examples in the same splits."""

import hashlib
import json
import posixpath
from collections.abc import Iterator

from pipeline.fields import spell_values
from pipeline.files import ownership, storage
from pipeline.formats import boxes
from pipeline.preparation.splitting import Assignment
from pipeline.sources import drawn_masks, index
from pipeline.sources.items import FileExample, SourceFile
from pipeline.sources.source import Source
from pipeline.tasks.base import Task


def compose(source: Source, examples: list[FileExample], assigned: Assignment, task: Task, folder: str) -> bytes:
    """Masks that were drawn are copied into `folder`, that of the shards."""
    titles = list(dict.fromkeys(title for example in examples for title, _ in example.columns))
    has_legends, classes, address = any(own.legend for own in examples), task.schema.classes, source.addresser()

    def cell(file: SourceFile) -> str:
        if posixpath.basename(posixpath.dirname(file.path)) != drawn_masks.FOLDER:
            return address(file.name)
        storage.write_bytes(path := storage.join(folder, "masks", f"{file.checksum}.png"), file.read(), durable=False)
        return path

    def rows_of(example: FileExample, split: str, group: str) -> Iterator[list[str]]:
        files = list(map(cell, example.files)) or [address(example.id)]
        names = [classes[label] for label in example.classes]
        if task.truth == "labels":
            truth = json.dumps(names, ensure_ascii=False)
        elif example.value:
            truth = spell_values(example.value, task.schema.targets)
        else:
            truth = "".join(names) if task.truth == "label" else files[-1]
        # A group for each example says that none has further siblings.
        group = group or example.group or f"{example.split}/{example.id}"
        legend = [json.dumps(dict(example.legend), ensure_ascii=False)] if has_legends else []
        columns, mask = dict(example.columns), ["".join(files[1:])] * task.learns_first_class
        truths = [[truth, *mask]]
        if example.marks:
            truths = [
                [classes[int(label)], *(f"{own:.10g}" for own in corners), "true" * (state != boxes.REAL)]
                for *corners, label, state in example.marks.rows
            ]
        for own in truths or [[""] * len(named)]:
            yield [files[0], split, group, *own, *legend, example.id, *(columns.get(title, "") for title in titles)]

    named = ["label", *boxes.CORNERS, index.IGNORE] if task.truth == "boxes" else [task.truth]
    header = [index.FILE, index.SPLIT, index.GROUP, *named, *["mask"] * task.learns_first_class]
    header += [*[index.LEGEND] * has_legends, index.ID]
    header += [
        index.KEPT * (own.lower() in index.TITLES or own.startswith(index.KEPT) or not own) + own for own in titles
    ]
    rows = zip(examples, assigned.splits.tolist(), assigned.groups, strict=True)
    return index.to_csv(header, (row for own in rows if own[1] and not own[0].is_synthetic for row in rows_of(*own)))


def is_edited(data_dir: str) -> bool:
    return storage.is_file(path := storage.join(data_dir, index.NAME)) and bool(ownership.unrecorded(data_dir, [path]))


def publish(content: bytes, data_dir: str) -> None:
    ownership.record_checksums(data_dir, [hashlib.md5(content, usedforsecurity=False).hexdigest()])
    storage.write_bytes(storage.join(data_dir, index.NAME), content)
