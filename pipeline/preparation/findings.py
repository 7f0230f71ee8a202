"""Puts the workers' reports together into the manifest, and refuses a result that would mislead."""

import collections
import dataclasses
import json
import posixpath
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from pipeline.console.command import printable
from pipeline.dataset import FORMAT_VERSION, SPLITS
from pipeline.files import storage
from pipeline.preparation import leaks, stages, statistics
from pipeline.preparation.plan import Chunk, Plan, read_arrays
from pipeline.sources.items import Contents, FileExample


def describe(
    job: Plan, chunks: list[Chunk], contents: Contents, listed: list[dict[str, str]], ties: dict[str, Any] | None
) -> dict[str, Any]:
    """`listed` holds the files that were left out before the job, and `ties` what its survey found, if it had one."""
    reports = [json.loads(storage.read_bytes(stages.report_path(job, chunk.number))) for chunk in chunks]
    splits = _collect_shards(job)
    kept = sum(count for report in reports for _, _, count in report["labels"])
    if kept != sum(split["examples"] for split in splits.values()):
        raise InputError("The Beam runner lost some of the job's output. Run again, or use the default runner.")
    rejected = sorted(listed + [item for report in reports for item in report["rejected"]], key=lambda r: r["name"])
    if "train" not in splits:
        raise InputError(f"No training example could be read. {_list_some(rejected)}")
    dtype = "uint16" if any(report["is_deep"] for report in reports) else "uint8"
    schema = dataclasses.replace(job.schema, dtype=dtype, classes=job.schema.classes or contents.classes)
    ties = ties or _ties_of_arrays(job, chunks, schema.classes)
    stretched = [warning for report in reports for warning in report["warnings"]]
    of_masks = job.classes_of_masks
    return {
        "format_version": FORMAT_VERSION,
        "reading": "; ".join(filter(None, [contents.reading, of_masks.reading if of_masks else ""])),
        "settings": job.config.data.model_dump(mode="json", exclude={"source"}),
        "schema": dataclasses.asdict(schema),
        **({"classes": list(schema.classes)} if schema.classes else {}),
        **({"columns": sorted({n for e in contents.examples for n, _ in e.columns})} if job.has_columns else {}),
        **({"mask_numbers": job.mask_numbers} if of_masks else {}),
        "splits": splits,
        "statistics": statistics.combine(reports, schema.classes),
        **ties,
        "notes": [*contents.notes, *ties.get("notes", ()), *_doubts(reports, kept, job.config)],
        "unlabelled": _describe_unlabelled(contents),
        "rejected": rejected,
        "warnings": sorted(stretched, key=lambda warning: warning["name"]),
        "file_notes": statistics.combine_notes(reports),
    }


def check_losses(rejected: list[dict[str, str]], kept: int, config: Config) -> None:
    lost = len({(item["split"], item["id"]) for item in rejected})
    if lost and (not kept or lost / (lost + kept) > config.limits.max_rejected_share):
        raise InputError(
            f"{lost} of {lost + kept} examples cannot be used, and limits.max_rejected_share is "
            f"{config.limits.max_rejected_share:g}. Fix the files, or raise that limit. {_list_some(rejected)}"
        )


def check_classes(
    listed: list[FileExample],
    read: list[FileExample],
    contents: Contents,
    rejected: list[dict[str, str]],
    config: Config,
) -> None:
    """A rare class can lose all its files well within the limit on the whole."""

    def count(examples: list[FileExample]) -> collections.Counter[str]:
        return collections.Counter(contents.classes[label] for example in examples for label in example.classes)

    kept, limit = count(read), max(0.5, config.limits.max_rejected_share)
    for name, total in sorted((count(listed) + contents.lost).items()):
        if (lost := total - kept[name]) > limit * total and (total > 1 or name in contents.classes):
            own = {e.files[0].name for e in listed if e.files and name in (contents.classes[n] for n in e.classes)}
            causes = [item for item in rejected if item["name"] in own] or [r._asdict() for r in contents.rejected]
            raise InputError(
                f"The class {printable(name)} loses {lost:,} of its {total:,} examples. Fix or remove them, or set "
                f"limits.max_rejected_share=1. {_list_some(causes) if causes else ' '.join(contents.notes)}"
            )


def _ties_of_arrays(job: Plan, chunks: list[Chunk], classes: tuple[str, ...]) -> dict[str, Any]:
    """Exact copies, which stay where they were published."""
    parts = [read_arrays(stages.signatures_path(job, c.number)) | read_arrays(f"{c.arrays_path}.names") for c in chunks]
    digests, splits, ids, labels = (
        np.concatenate([part[name] for part in parts]) for name in ("digests", "splits", "ids", "labels")
    )
    conflicts = leaks.describe_conflicts(digests, splits, ids, labels, lambda n: classes[labels[n]]) if classes else []
    return {"leaks": leaks.describe_leaks(digests, splits, ids), "conflicts": conflicts}


def _list_some(rejected: list[dict[str, str]]) -> str:
    return "The first:" + "".join(f"\n  {printable(r['name'])}: {printable(r['reason'])}" for r in rejected[:5])


def _collect_shards(job: Plan) -> dict[str, Any]:
    shards = collections.defaultdict(list)
    folder = storage.join(job.work_folder, "shards")
    for name in (entry.name for entry in storage.list_files(folder) if not entry.name.startswith(".")):
        path = f"{job.shard_folder.rpartition('/')[2]}/{name}.tfrecord"
        shards[name.partition("-")[0]].append({"path": path} | json.loads(storage.read_bytes(f"{folder}/{name}")))
    return {
        split: {"examples": sum(shard["examples"] for shard in shards[split]), "shards": shards[split]}
        for split in SPLITS
        if split in shards
    }


def _doubts(reports: list[dict[str, Any]], kept: int, config: Config) -> list[str]:
    """What the pixels say against reading the source as pairs."""
    odd, mask_like = (sum(report[key] for report in reports) for key in ("odd_halves", "mask_like_targets"))
    data, notes = config.data, []
    if 2 * odd > kept and data.layout != "side_by_side":
        notes.append(
            f"Each file was cut in half as a side-by-side pair, but the halves of {odd:,} of {kept:,} are far from the "
            f"shape of data.size ({data.height_width[1]} wide, {data.height_width[0]} high), so they may be plain "
            "pictures. If they are pairs, confirm it with --set=data.layout=side_by_side."
        )
        if data.strict:
            raise InputError(notes[0])
    if 2 * mask_like > kept:
        notes.append(
            f"{mask_like:,} of {kept:,} targets hold only a few small whole numbers or palette colours, and look like "
            "masks. To learn a class for every pixel, use --config=masks."
        )
    return notes


def _describe_unlabelled(contents: Contents) -> dict[str, Any]:
    folders = {posixpath.dirname(file.name) for file in contents.unlabelled}
    return {"files": len(contents.unlabelled), "folder": posixpath.commonpath(list(folders)) if folders else ""}
