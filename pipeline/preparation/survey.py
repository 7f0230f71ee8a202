"""Decodes everything before any shard is laid out, for the choices that depend on all of the pixels.

Those are the classes of masks, a split that keeps copies together, and how many encoded examples fill a shard.
"""

import dataclasses
import functools
import json
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from configs.errors import InputError
from configs.sections.data import Data
from pipeline.files import storage
from pipeline.formats import mask_classes, masks
from pipeline.preparation import facts, findings, leaks, plan, splitting, stages
from pipeline.preparation.plan import Chunk, Plan, Stored
from pipeline.sources.items import Contents, FileExample


class Survey(NamedTuple):
    examples: list[FileExample]
    stored: list[Stored]  # Holds every example that could be read.
    rejected: list[dict[str, str]]


def is_needed(contents: Contents, job: Plan) -> bool:
    """Only arrays that keep their published splits go without."""
    data = job.config.data
    return job.schema.holds_images and bool(
        contents.examples or data.storage == "encoded" or data.val_split == "careful"
    )


def take(contents: Contents, stored: list[Stored], job: Plan, run: Callable[[list[Chunk], Plan], None]) -> Survey:
    """Runs a job over the examples that are not `stored` yet."""
    examples = contents.examples
    if examples:
        splitting.check_has_train({example.split for example in examples})  # Refuses before the work.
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


def lay_out(survey: Survey, contents: Contents, job: Plan) -> tuple[list[Chunk], Plan, dict[str, Any]]:
    """The chunks and the plan of the job that writes the shards, and the manifest's notes, leaks and conflicts."""
    examples, data = list(survey.examples), job.config.data
    rows = np.sort(np.concatenate([part.examples for part in survey.stored]))
    digests, thumbnails, stored_bytes, found = _read_facts(survey, rows)
    readable = [examples[row] for row in rows.tolist()]
    findings.check_classes(examples, readable, contents, survey.rejected, job.config)
    classes_of = labels = [example.classes for example in readable]
    families, notes = leaks.copies(digests, thumbnails)
    if data.kind == "masks":
        everything = functools.reduce(operator.or_, set(found), mask_classes.Found())
        chosen = _choose_classes(everything, data.classes, contents.classes, data.ignore_label)
        job, notes = dataclasses.replace(job, classes_of_masks=chosen), [*chosen.warnings, *notes]
        classes_of = [tuple({chosen.numbers[value] for value in own.values} - {masks.IGNORED}) for own in found]

    ids, given = [example.id for example in readable], np.array([example.split for example in readable], "U5")
    groups = leaks.joined(families, [example.group for example in readable])
    splits = _split(readable, classes_of, groups, digests, data)
    is_tied = np.bincount(groups)[groups] > 1
    for place, row in enumerate(rows.tolist()):
        first = readable[groups[place]]
        group = (first.group or f"{first.split}/{first.id}") if is_tied[place] else None
        examples[row] = examples[row]._replace(split=str(splits[place]) or "train", group=group)

    def spell(row: int) -> str:
        return ", ".join(contents.classes[label] for label in labels[row])

    found_ties = {
        "notes": notes,
        "leaks": leaks.describe_leaks(groups, given, ids),
        "conflicts": leaks.describe_conflicts(families, given, ids, labels, spell),
        "leaks_are_left_out": True,
    }
    left_out = np.setdiff1d(range(len(examples)), rows[splits != ""])
    # A shard whose masks were numbered another way is of no more use, now that its facts have been read.
    stored = [part.without(left_out) for part in survey.stored if part.mask_numbers in ("", job.mask_numbers)]
    chunks, counts = plan.plan_files(examples, job.config, [part for part in stored if len(part.rows)], left_out)
    mean = max(1, stored_bytes // len(rows)) if data.storage == "encoded" else None
    job = dataclasses.replace(job, counts=counts, mean_stored_bytes=mean, has_groups=bool(is_tied.any()))
    return chunks, job, found_ties


def _split(
    examples: list[FileExample], classes_of: list[tuple[int, ...]], groups: np.ndarray, digests: np.ndarray, data: Data
) -> np.ndarray:
    """Each example's split. It is empty for a held-out one that cannot be scored, which is left out."""
    splits = np.array([example.split for example in examples], "U5")
    splitting.check_has_train(set(splits.tolist()))
    has_two_labels = leaks.conflicting(digests, [example.classes for example in examples])
    splits[leaks.leaking(groups, splits) | (has_two_labels & (splits != "train"))] = ""
    rows, given = np.flatnonzero(splits == "train"), set(splits.tolist()) - {""}
    if data.val_split == "hash":
        firsts = (examples[row] for row in groups[rows].tolist())
        is_val = splitting.by_hash([f"\0{e.group}" if e.group else e.id for e in firsts], given, data)
        splits[rows[is_val]] = "val"
    elif "val" not in given:
        strata = [classes_of[row] for row in rows.tolist()]
        splits[rows[splitting.stratified(strata, groups[rows], digests[rows], has_two_labels[rows], data)]] = "val"
    return splits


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
