"""Decodes everything before any shard is laid out, for the choices that depend on all of the pixels.

Those are the classes of masks, a split that keeps copies together, and how many encoded examples fill a shard.
"""

import dataclasses
import functools
import json
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.files import storage
from pipeline.formats import mask_classes, masks
from pipeline.preparation import facts, plan, splitting, stages
from pipeline.preparation.plan import Chunk, Plan, Stored
from pipeline.sources.items import Contents, FileExample


class Survey(NamedTuple):
    examples: list[FileExample]
    stored: list[Stored]  # Holds every example that could be read.
    rejected: list[dict[str, str]]


def is_needed(job: Plan) -> bool:
    data = job.config.data
    return job.schema.holds_images and (
        data.kind == "masks" or data.storage == "encoded" or data.val_split == "careful"
    )


def take(contents: Contents, stored: list[Stored], job: Plan, run: Callable[[list[Chunk], Plan], None]) -> Survey:
    """Runs a job over the examples that are not `stored` yet."""
    examples = contents.examples
    if examples:
        splitting.val_fraction({example.split for example in examples}, job.config.data)  # Refuses before the work.
        parts = plan.rows_to_decode(len(examples), job.config, stored)
        chunks = [Chunk(n, {}, tuple(examples[row] for row in rows.tolist())) for n, rows in enumerate(parts)]
    else:
        examples, parts = [], []
        chunks, _ = plan.plan_arrays(contents.blocks, job.config, job.work_folder, carve=False)
    if chunks:
        run(chunks, dataclasses.replace(job, is_survey=True))
    survey = Survey(examples, list(stored), [])
    for chunk in chunks:
        path = stages.surveyed_path(job, chunk.number)
        report = json.loads(storage.read_bytes(f"{path}.json"))
        if chunk.arrays_path:
            labels = report["labels"] or [None] * len(report["kept"])
            parts.append(len(examples) + np.arange(len(labels)))
            examples += [FileExample(n, s, (), label) for (n, s), label in zip(report["examples"], labels, strict=True)]
        survey.rejected.extend(report["rejected"])
        if kept := report["kept"]:
            survey.stored.append(Stored(path, report["bytes"], np.arange(len(kept)), parts[chunk.number][kept]))
    return survey


def lay_out(survey: Survey, contents: Contents, job: Plan) -> tuple[list[Chunk], Plan, list[str]]:
    """The chunks and the plan of the job that writes the shards, and notes for the user."""
    examples, data, notes = list(survey.examples), job.config.data, []
    rows = np.sort(np.concatenate([part.examples for part in survey.stored]))
    digests, thumbnails, stored_bytes, found = _read_facts(survey, rows)
    readable = [examples[row] for row in rows.tolist()]
    classes_of = [example.labels if example.label is None else (example.label,) for example in readable]
    if data.kind == "masks":
        everything = functools.reduce(operator.or_, set(found), mask_classes.Found())
        chosen = _choose_classes(everything, data.classes, contents.classes, data.ignore_label)
        job, notes = dataclasses.replace(job, classes_of_masks=chosen), list(chosen.warnings)
        classes_of = [tuple({chosen.numbers[value] for value in own.values} - {masks.IGNORED}) for own in found]
    if data.val_split == "careful":
        readable, more_notes = splitting.carve_carefully(readable, classes_of, digests, thumbnails, data)
        notes += more_notes
    else:
        readable = splitting.carve_by_hash(readable, data)
    for row, example in zip(rows.tolist(), readable, strict=True):
        examples[row] = example
    # A shard whose masks were numbered another way is of no more use, now that its facts have been read.
    stored = [part for part in survey.stored if part.mask_numbers in ("", job.mask_numbers)]
    chunks, counts = plan.plan_files(examples, job.config, stored, np.setdiff1d(range(len(examples)), rows).tolist())
    mean = max(1, stored_bytes // len(rows)) if data.storage == "encoded" else None
    return chunks, dataclasses.replace(job, counts=counts, mean_stored_bytes=mean), notes


def _choose_classes(
    found: mask_classes.Found, names: tuple[str, ...] | None, by_value: tuple[str, ...], ignore_label: int | None
) -> mask_classes.Classes:
    """`names` are the config's. `by_value` are the source's own, which name the ignored value too."""
    own = tuple(name for value, name in enumerate(by_value) if value != ignore_label)
    return mask_classes.choose(found, names=names or own or None, ignore_label=ignore_label)


def _read_facts(survey: Survey, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, list[mask_classes.Found]]:
    """For the examples at `rows`: their digests, their thumbnails, their bytes in all, and their masks' values."""
    digests = np.zeros(len(rows), np.uint64)
    thumbnails = np.zeros((len(rows), facts.THUMBNAIL_SIDE, facts.THUMBNAIL_SIDE), np.uint8)
    found, stored_bytes = [mask_classes.Found()] * len(rows), 0
    distinct: dict[mask_classes.Found, mask_classes.Found] = {}  # Many masks hold the same values.
    for part in survey.stored:
        known = facts.read_beside(part.path, part.sha256)
        if known is None:
            raise InputError(f"{facts.path_beside(part.path)} went away while it was in use. Run the command again.")
        known, places = known.take(part.rows), np.searchsorted(rows, part.examples)
        digests[places], thumbnails[places] = known.table["digest"], known.table["thumbnail"]
        stored_bytes += int(known.table["stored_bytes"].sum())
        for row, place in enumerate(places.tolist()):
            if known.extras[row] and (values := known.extra(row).get("mask")):
                own = mask_classes.Found.from_json(values)
                found[place] = distinct.setdefault(own, own)
    return digests, thumbnails, stored_bytes, found
