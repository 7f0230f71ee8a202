"""Lays a root's corrections over what a source says. The source itself is never changed."""

import collections
import dataclasses
import difflib
import hashlib
import json
import posixpath
import re
import time
from collections.abc import Iterable, Mapping, Sequence

from configs.errors import InputError
from configs.schema import Data
from pipeline import tasks
from pipeline.fields import Label, Labels, spell_values
from pipeline.files import checksums, storage
from pipeline.formats.recognition import is_named_like_image
from pipeline.sources import corrections, numbers
from pipeline.sources.corrections import ADD, CONFIRM, EXCLUDE, NAME, RELABEL, Corrections, Matcher, Row
from pipeline.sources.folders import name_parts, plain_text, some
from pipeline.sources.items import EXCLUDED, Contents, FileExample, Marks, SourceFile
from pipeline.sources.label_columns import as_list
from pipeline.sources.source import Source
from pipeline.tasks.detection import edits

LIKE_A_TYPO = 0.75


def with_corrections(source: Source, folder: str) -> Source:
    """The source, with the corrections in `folder` that change a dataset, and the files outside it that they name."""
    table = Corrections.parse(corrections.read(folder), storage.join(folder, NAME))
    latest = {(row["file"], row["checksum"]): row for row in table.rows}
    rows = [row for row in latest.values() if row["action"] != CONFIRM]
    if not rows:
        return source
    own, listed_at, outside = {file.path for file in source.files}, time.time_ns(), list[SourceFile]()
    paths = (row["file"] for row in rows if re.match("/|gs://", row["file"]) and row["file"] not in own)
    for place in sorted(set(map(posixpath.dirname, paths))):  # All of a folder, since a file may have a new name.
        entries = [entry for entry in storage.list_files(place, recursive=False) if is_named_like_image(entry.name)]
        names = [storage.join(place, entry.name) for entry in entries]
        found = map(SourceFile, names, names, checksums.of_entries(place, entries, names, listed_at))
        outside += [file for file in found if file.path not in own]
    matched = Matcher([*outside, *source.files], source.addresser()).match(rows)[0]
    outside = [file for file in outside if file.name in matched]
    said = [[row[name] for name in ("file", "label", "action", "checksum", "copies")] for row in rows]
    digest = hashlib.sha256(json.dumps([source.digest, said, outside]).encode()).hexdigest()
    return dataclasses.replace(source, digest=digest, corrections=Corrections(tuple(rows)), outside=outside)


def file_of(example: FileExample) -> SourceFile:
    """A row of an array has no file, and goes by its id."""
    return example.files[0] if example.files else SourceFile(example.id, "")


def labels_in(rows: Mapping[str, Row], classes: Sequence[str], truth: str) -> dict[str, tuple[str, ...]]:
    """Of the rows that give any. A row with no action was typed, so it may spell a class loosely, or wrongly."""
    rows = {key: row for key, row in rows.items() if row["action"] not in (CONFIRM, EXCLUDE)}
    if truth == "boxes":
        return {key: (row["label"],) for key, row in rows.items() if edits.parse(row["label"], classes, row["file"])}
    if truth == "value":
        given = {
            key: numbers.from_text(row["label"], classes, f"{NAME}, for {row['file']},") for key, row in rows.items()
        }
        return {key: (spell_values(own, classes),) for key, own in given.items()}

    def names_in(cell: str) -> tuple[str, ...]:
        listed = (cell,) if cell in classes else as_list(cell) if cell.startswith("[") else None
        parts = re.split("[|;,]", cell) if truth == "labels" else [cell]
        return tuple(filter(None, map(str.strip, parts))) if listed is None else listed

    found = {key: names_in(plain_text(row["label"])) for key, row in rows.items()}
    meant = list(
        dict.fromkeys([*classes, *(name for key, own in found.items() if rows[key]["action"] for name in own)])
    )
    spelling = {name.casefold(): name for name in meant} | {name: name for name in meant}

    def spelled(name: str, file: str) -> str:
        if known := spelling.get(name) or spelling.get(name.casefold().removesuffix(".0")):
            return known
        near = difflib.get_close_matches(name, meant, 1, LIKE_A_TYPO)
        if near or (name.isdecimal() and classes) or any(part.strip() in meant for part in re.split("[|;,]", name)):
            raise InputError(
                f"{NAME} gives {file} the label `{name}`, and the classes include {some(near or meant, 8)}. Spell it "
                f'as a class, or several as ["a", "b"]. For a new class, write `{RELABEL}` in a column `action`.'
            )
        return spelling.setdefault(name.casefold(), name)

    return {key: tuple(spelled(name, rows[key]["file"]) for name in own) for key, own in found.items()}


def apply(contents: Contents, source: Source, data: Data) -> Contents:
    """Also says, in `corrected` and `notes`, what was applied and what could not be."""
    task, was = tasks.of_kind(data.kind), contents.classes
    examples = {file_of(example).name: example for example in contents.examples}
    files = [file for file in source.files if is_named_like_image(file.name) and file.checksum != EXCLUDED]
    files += [*source.outside, *contents.unlabelled, *map(file_of, contents.examples)]
    matcher, by_name = Matcher(files, source.addresser()), {file.name: file for file in files}
    found, lost = matcher.match(source.corrections.rows)
    wanted = labels_in(found, was, contents.truth)
    notes, corrected = _of_lost(lost, matcher, by_name, data), {}
    labels = {name: contents.labels_of(example) for name, example in examples.items()}
    ids, held = {example.id for example in contents.examples}, {name for own in labels.values() for name in own}
    for name, row in sorted(found.items()):
        if row["action"] == EXCLUDE:
            if example := examples.pop(name, None):
                corrected[example.split, example.id] = EXCLUDE
            continue
        if task.truth_type.is_spatial:
            raise InputError(f"{NAME} gives {name} a label, but {data.kind} can only be excluded. Remove that row.")
        given = wanted[name]
        if task.truth == "boxes":
            known = examples.get(name) or FileExample(plain_text(name), "train", (by_name[name],))
            corrected[known.split, known.id] = RELABEL if name in examples else ADD
            examples[name] = known._replace(
                marks=(known.marks or Marks())._replace(edits=edits.parse(given[0], was, name))
            )
            continue
        if name not in examples:
            if contents.blocks:
                raise InputError(f"{NAME} adds {name}, but a source of arrays takes no files. Remove that row.")
            own = "/".join(name_parts(by_name[name]))
            ids.add(own := plain_text(name) if own in ids else own)
            examples[name], corrected["train", own] = FileExample(own, "train", (by_name[name],)), ADD
        elif row["action"] == ADD and task.predicts_classes and set(given).isdisjoint(was) and data.strict:
            raise InputError(
                f"{name} had no label when it was given `{row['label']}`, but the source reads as the classes "
                f"{some(was)}. If only {NAME} holds labels, add --set=data.layout=unlabelled."
            )
        elif set(given) != set(labels[name]):
            corrected[examples[name].split, examples[name].id] = RELABEL
            examples[name] = examples[name]._replace(files=examples[name].files[:1])  # A mask went with the old label.
        labels[name] = given
    contents = dataclasses.replace(
        contents,
        examples=list(examples.values()),
        unlabelled=[file for file in contents.unlabelled if file.name not in found],
        rejected=[own for own in contents.rejected if own.name not in found],
        notes=contents.notes + notes,
        corrected=corrected,
    )
    if task.truth == "value":
        values = {name: numbers.from_text(labels[name][0], was, name) for name in examples}
        contents.examples = [own._replace(value=values[name]) for name, own in examples.items()]
    elif task.truth_type in (Label, Labels):
        _number(contents, [labels[name] for name in examples], () if data.classes else held)
        if len(contents.classes) < 2 - task.learns_first_class:
            raise InputError(f"With {NAME}, there are fewer than two classes. Label images of another class.")
    return contents


def _number(contents: Contents, labels: list[tuple[str, ...]], held: Iterable[str]) -> None:
    """A class that `held` examples before and has none now is dropped, which is how two are merged."""
    counts = collections.Counter(name for own in labels for name in own)
    new, emptied = sorted(counts.keys() - set(contents.classes)), set(held) - counts.keys()
    if new and contents.classes:
        contents.notes.append(f"{NAME} adds to the classes: {some((f'{n} ({counts[n]:,})' for n in new), 10)}.")
    contents.classes = (*(name for name in contents.classes if name not in emptied), *new)
    if any(len(set(own)) != 1 for own in labels):
        contents.truth = "labels"
    places, is_multi_label = {name: n for n, name in enumerate(contents.classes)}, contents.truth == "labels"
    numbered = (tuple(sorted({places[name] for name in own})) for own in labels)
    contents.examples = [
        example._replace(label=None, labels=own) if is_multi_label else example._replace(label=own[0])
        for example, own in zip(contents.examples, numbered, strict=True)
    ]


def _of_lost(rows: list[Row], matcher: Matcher, names: Iterable[str], data: Data) -> list[str]:
    changed = [row["file"] for row in rows if matcher.named(row)]
    gone = [row for row in rows if not matcher.named(row)]
    if data.strict and (typed := [row["file"] for row in gone if not row["checksum"]]):
        alike = [name for name in names if posixpath.basename(typed[0]).partition(".")[0] in name]
        raise InputError(
            f"{NAME} names {some(typed)}, which the source lacks. Write each as its path in the source, such as "
            f"{some(difflib.get_close_matches(typed[0], (alike or [*names])[:2000], 1, 0))}, or remove its row."
        )
    notes = {
        "whose content has changed. Review them again, or empty their `checksum`": changed,
        "that are gone": [row["file"] for row in gone],
    }
    return [f"Rows of {NAME} are not applied to files {why}: {some(own, 10)}." for why, own in notes.items() if own]
