"""Says in the manifest what a dataset holds and what was left out, and refuses a result that would mislead."""

import collections
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from pipeline.console.command import printable
from pipeline.preparation.loading import Loaded
from pipeline.preparation.splitting import Assignment
from pipeline.schema import Schema
from pipeline.sources.items import Contents, FileExample, Rejection
from pipeline.tasks.base import Annotations

COMMON_SIZES, NAMED_FILES = 10, 5


def describe(
    schema: Schema, contents: Contents, loaded: Loaded, annotations: Annotations, assigned: Assignment
) -> dict[str, Any]:
    stretched, notes = [], collections.defaultdict(list)
    for example, extra, split in zip(loaded.examples, loaded.extras(), assigned.splits.tolist(), strict=True):
        if split and "aspects" in extra:
            stretched.append({"name": example.files[0].name, "id": example.id, "reason": extra["aspects"]})
        for index, note in extra.get("notes", ()) if split else ():
            notes[note].append(example.files[index].name)
    columns = sorted({name for example in contents.examples for name, _ in example.columns})
    return {
        "reading": "; ".join(filter(None, [contents.reading, annotations.reading])),
        "schema": schema.to_json(),
        **({"classes": list(schema.classes)} if schema.classes else {}),
        **({"columns": columns} if columns else {}),
        "statistics": _statistics(schema, loaded, annotations, assigned.splits),
        **assigned.findings,
        "notes": [*contents.notes, *annotations.notes, *assigned.findings["notes"]],
        "unlabelled": _describe_unlabelled(contents),
        **({} if contents.corrected is None else {"corrections": _count_corrections(contents, loaded, assigned)}),
        "rejected": [rejection._asdict() for rejection in sorted(contents.rejected + loaded.rejected)],
        "warnings": sorted(stretched, key=lambda warning: warning["name"]),
        "file_notes": [
            {"reason": note, "files": len(names), "first": sorted(names)[:NAMED_FILES]}
            for note, names in sorted(notes.items(), key=lambda item: (-len(item[1]), item[0]))
        ],
    }


def _count_corrections(contents: Contents, loaded: Loaded, assigned: Assignment) -> dict[str, Any]:
    """How many examples each action met: in all, and by the split that they went to."""
    went = {(own.split, own.id): split for own, split in zip(loaded.examples, assigned.splits.tolist(), strict=True)}
    actions = contents.corrected or {}
    by_split: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for key, action in actions.items():
        by_split[went.get(key) or key[0]][action] += 1
    return {"applied": len(actions), "by_split": dict(by_split)}


def _statistics(schema: Schema, loaded: Loaded, annotations: Annotations, splits: np.ndarray) -> dict[str, Any]:
    pairs = zip(splits.tolist(), annotations.strata, strict=True)
    counts = collections.Counter((split, label) for split, labels in pairs for label in labels)
    sides = loaded.table["sizes"][splits != ""].reshape(-1, 2).T.tolist()
    sizes = collections.Counter(f"{width}x{height}" for height, width in zip(*sides, strict=True) if width)
    means, squares = np.moveaxis(loaded.table["moments"][splits == "train"].mean(axis=0), 2, 0)
    deviations = np.sqrt(np.maximum(0, squares - means**2))
    return {
        "class_counts": {
            split: {name: counts[split, label] for label, name in enumerate(schema.classes)}
            for split in sorted(set(splits.tolist()) - {""} if schema.classes else ())
        },
        **annotations.statistics(splits),
        "source_sizes": {
            "distinct": len(sizes),
            "most_common": dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0]))[:COMMON_SIZES]),
        },
        "channels": {
            name: {"mean": means[n, : field.shape[2]].tolist(), "deviation": deviations[n, : field.shape[2]].tolist()}
            for n, (name, field) in enumerate(schema.images.items())
        },
    }


def check_losses(rejected: Sequence[Rejection], kept: int, config: Config) -> None:
    lost = len({(item.split, item.id) for item in rejected})
    if lost and (not kept or lost / (lost + kept) > config.limits.max_rejected_share):
        raise InputError(
            f"{lost} of {lost + kept} examples cannot be used, and limits.max_rejected_share is "
            f"{config.limits.max_rejected_share:g}. Fix the files, or raise that limit. {_list_some(rejected)}"
        )


def check_classes(contents: Contents, loaded: Loaded, config: Config) -> None:
    """A rare class can lose all its files well within the limit on the whole."""

    def count(examples: list[FileExample]) -> collections.Counter[str]:
        return collections.Counter(contents.classes[label] for example in examples for label in example.classes)

    listed = contents.examples or loaded.examples
    kept, limit = count(loaded.examples), max(0.5, config.limits.max_rejected_share)
    for name, total in sorted((count(listed) + contents.lost).items()):
        if (lost := total - kept[name]) > limit * total and (total > 1 or name in contents.classes):
            own = {e.files[0].name for e in listed if e.files and name in (contents.classes[n] for n in e.classes)}
            causes = [item for item in loaded.rejected if item.name in own] or contents.rejected
            raise InputError(
                f"The class {printable(name)} loses {lost:,} of its {total:,} examples. Fix or remove them, or set "
                f"limits.max_rejected_share=1. {_list_some(causes) if causes else ' '.join(contents.notes)}"
            )


def _list_some(rejected: Sequence[Rejection]) -> str:
    return "The first:" + "".join(f"\n  {printable(r.name)}: {printable(r.reason)}" for r in sorted(rejected)[:5])


def _describe_unlabelled(contents: Contents) -> dict[str, Any]:
    start = posixpath.commonprefix([file.name for file in contents.unlabelled])
    return {"files": len(contents.unlabelled), "folder": posixpath.dirname(start)}
