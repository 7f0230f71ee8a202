"""The layout of existing TFRecords of encoded images. Each image is unpacked to a file, one record at a time."""

import collections
import functools
import gzip
import os
import posixpath
import re
import zlib
from collections.abc import Iterator
from typing import Any

from configs.errors import InputError
from pipeline.formats import recognition, records
from pipeline.sources.arrays import open_maybe_gzipped
from pipeline.sources.folders import plain_text, some
from pipeline.sources.items import Contents, FileExample, Rejection, SourceFile
from pipeline.sources.labelling import Labelled, add_labelled, in_order, without_placeholders
from pipeline.sources.splits import UNLABELLED, split_named
from pipeline.sources.survey import Finding, Survey

RECORD_NAME = re.compile(r"(\.(tfrecords?|tfrec|records?)([-_.]\d+)?|\d-of-\d+)(\.gz)?$", re.IGNORECASE)
IMAGE_KEY, NAME_KEY, TEXT_KEY = "image/encoded", "image/filename", "image/class/text"
HINT = "Name the features in data.image_key and data.label_key."

Features = dict[str, list[Any]]


def examine(survey: Survey) -> Finding | None:
    files = survey.named(RECORD_NAME)
    if not files:
        return None
    keys = survey.data.image_key or IMAGE_KEY, survey.data.label_key or survey.task.record_key
    file = min(files, key=lambda file: _split_of(file, survey) != "train")
    try:
        first = next(_read(file, survey), {})
    except InputError as error:
        return Finding(str(error).rstrip("."), is_near=not survey.pictures)
    if not all(key in first for key in keys):
        seen = f"{file.name} has the features {some(sorted(first), 30) or 'none'}, not {' and '.join(keys)}"
        return Finding(seen, HINT, is_near=not survey.pictures)
    if not _is_picture(first[keys[0]]):
        seen = f"{keys[0]} in {file.name} is not an encoded image"
        return Finding(seen, f"Store JPEG or PNG bytes, not raw pixels. {HINT}", is_near=not survey.pictures)
    return Finding(f"{file.name} holds {' and '.join(keys)}", read=functools.partial(_unpack, files, *keys, survey))


def _is_picture(values: list[Any]) -> bool:
    return len(values) == 1 and isinstance(values[0], bytes) and recognition.looks_like_image(values[0][:16])


def _split_of(file: SourceFile, survey: Survey) -> str:
    given = survey.data.split_folders or {}
    named = (given.get(part) or split_named(part) for part in reversed(file.name.split("/")))
    return next(filter(None, named), "train")


def _read(file: SourceFile, survey: Survey) -> Iterator[Features]:
    local = survey.local(file)
    try:
        with open_maybe_gzipped(local) as stream:
            yield from map(records.decode_features, records.read_records(stream))
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{file.name} is cut short, or is not a TFRecord of examples ({error}). Copy it again."
        ) from None
    finally:
        if local.path != file.path:
            os.remove(local.path)


class _Unpacker:
    def __init__(self, survey: Survey) -> None:
        self.survey, self.room = survey, survey.config.limits.max_unpacked_gigabytes * 1e9

    def save(self, name: str, content: bytes) -> SourceFile:
        self.room -= len(content)
        if self.room < 0:
            raise InputError("The TFRecords hold more than limits.max_unpacked_gigabytes. Raise that limit.")
        return self.survey.save(name, content, "records")


def _unpack(files: list[SourceFile], image_key: str, label_key: str, survey: Survey) -> Contents:
    contents = Contents(reading=f"TFRecords, with images in `{image_key}` and labels in `{label_key}`")
    unpacker, group = _Unpacker(survey), survey.data.group_column
    found: list[Labelled] = []
    texts: dict[str, set[str]] = collections.defaultdict(set)
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for file in files:
        split = _split_of(file, survey)
        for number, features in enumerate(_read(file, survey)):
            where = f"{file.name}#{number}"
            # An image's own name stays the same when the records are sharded anew.
            name = posixpath.splitext(_text(features[NAME_KEY][0]))[0] if features.get(NAME_KEY) else ""
            name = name or f"{plain_text(file.base_name)}#{number}"
            seen[split, name] += 1
            name += f"#{seen[split, name]}" if seen[split, name] > 1 else ""
            picture, labels = features.get(image_key), features.get(label_key)
            if not picture or not isinstance(picture[0], bytes):
                contents.rejected.append(Rejection(where, name, split, f"the record has no bytes in {image_key}"))
                continue
            saved = unpacker.save(where, picture[0])
            columns = ((group, _text(features[group][0])),) if group and features.get(group) else ()
            if not labels or labels == [-1] or split == UNLABELLED:
                contents.unlabelled.append(saved)
            elif not survey.task.truth_type.is_spatial:
                found.append(Labelled(name, split, saved, _label_names(labels, where, label_key), columns))
                if len(labels) == len(features.get(TEXT_KEY, ())) and isinstance(labels[0], int):
                    for label, text in zip(labels, features[TEXT_KEY], strict=True):
                        texts[str(label)].add(_text(text))
            elif isinstance(labels[0], bytes):
                pair = saved, unpacker.save(f"{where} ({label_key})", labels[0])
                contents.examples.append(FileExample(name, split, pair, columns=columns))
            else:
                raise InputError(f"{where} has numbers in {label_key}, not an encoded image. {HINT}")
    contents.examples = in_order(contents.examples)
    return _add_classes(contents, without_placeholders(found, contents, survey), texts, survey) if found else contents


def _add_classes(contents: Contents, found: list[Labelled], texts: dict[str, set[str]], survey: Survey) -> Contents:
    """Labels that are numbers keep their order, and take their names from image/class/text."""
    labels = {name for item in found for name in item.names}
    if survey.data.classes or not all(label.isdecimal() for label in labels):
        return add_labelled(contents, found, survey)
    ordered = sorted(labels, key=int)
    names = [min(texts[label]) for label in ordered if len(texts[label]) == 1]
    add_labelled(contents, found, survey)
    if len(set(names)) == len(ordered):
        contents.classes = tuple(names)
    if moved := [number for number, label in enumerate(ordered) if int(label) != number]:
        contents.notes.append(
            f"Labels count from 0 with no gaps, so the records' {ordered[moved[0]]} is {moved[0]} here."
        )
    return contents


def _label_names(labels: list[Any], where: str, key: str) -> tuple[str, ...]:
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise InputError(f"{where} has {labels[0]:g} in {key}, which is not a class. {HINT}")
    if len(labels) > 2 and set(labels) <= {0, 1}:  # A flag for each class.
        return tuple(str(number) for number, flag in enumerate(labels) if flag)
    return tuple(_text(int(label) if isinstance(label, float) else label) for label in labels)


def _text(value: Any) -> str:
    return plain_text(value.decode(errors="backslashreplace")) if isinstance(value, bytes) else str(value)
