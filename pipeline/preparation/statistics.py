"""Counts and channel statistics, as exact integers, so that they don't depend on how the work was divided."""

import collections
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pipeline.dataset import Schema
from pipeline.formats.masks import IGNORED
from pipeline.preparation.facts import WHITE
from pipeline.preparation.loading import LoadedChunk

COMMON_SIZES = 10
NAMED_FILES = 5
# A square photo's halves are twice as tall as a square, and a 4:3 photo's 1.5 times. Pairs of 4:3 pictures are 1.33.
ODD_ASPECT = 1.45


def describe_chunk(loaded: LoadedChunk, schema: Schema) -> dict[str, Any]:
    splits = loaded.splits.tolist()
    labels = collections.Counter(itertools.zip_longest(splits, loaded.labels))
    pixels: dict[str, Any] = collections.defaultdict(int)
    for split, counts in zip(splits, loaded.class_pixels, strict=False):
        pixels[split] = pixels[split] + counts
    present = loaded.label_lists or [np.flatnonzero(counts[:IGNORED]).tolist() for counts in loaded.class_pixels]
    holding = collections.Counter((split, n) for split, numbers in zip(splits, present, strict=False) for n in numbers)
    return {
        "rejected": [rejection._asdict() for rejection in loaded.rejected],
        "warnings": loaded.warnings,
        "notes": _count_notes((note, 1, [name]) for note, name in loaded.notes),
        "sizes": loaded.sizes,
        "labels": [[split, label, count] for (split, label), count in labels.items()],  # Each example once.
        "holding": [[split, label, count] for (split, label), count in holding.items()],
        "pixels": {split: counts.tolist() for split, counts in pixels.items()},
        "is_deep": loaded.is_deep,
        "moments": _picture_moments(loaded, schema),
        **_doubts(loaded, schema),
    }


def combine(reports: Iterable[dict[str, Any]], classes: tuple[str, ...]) -> dict[str, Any]:
    sizes: collections.Counter[str] = collections.Counter()
    class_counts: dict[str, dict[str, int]] = collections.defaultdict(lambda: dict.fromkeys(classes, 0))
    moments: dict[str, Any] = collections.defaultdict(int)
    pixels: dict[str, Any] = collections.defaultdict(int)
    for report in reports:
        sizes.update(report["sizes"])
        for split, label, count in report["labels"] + report["holding"] if classes else ():
            counts = class_counts[split]
            if label is not None:
                counts[classes[label]] += count
        for name, rows in report["moments"].items():
            moments[name] = moments[name] + np.array(rows, object)  # Python's integers cannot overflow.
        for split, by_class in report["pixels"].items():
            pixels[split] = pixels[split] + np.array(by_class, object)
    common = sorted(sizes.items(), key=lambda item: (-item[1], item[0]))[:COMMON_SIZES]
    return {
        "class_counts": dict(sorted(class_counts.items())),
        **(_pixel_shares(dict(sorted(pixels.items())), classes) if pixels else {}),
        "source_sizes": {"distinct": len(sizes), "most_common": dict(common)},
        "channels": {
            name: {
                "mean": [total / count / WHITE for count, total, _ in rows],
                "deviation": [math.sqrt(count * squares - total**2) / count / WHITE for count, total, squares in rows],
            }
            for name, rows in moments.items()
        },
    }


def combine_notes(reports: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    counted = _count_notes(note for report in reports for note in report["notes"])
    return [{"reason": note, "files": count, "first": names} for note, count, names in counted]


def _count_notes(notes: Iterable[tuple[str, int, list[str]]]) -> list[tuple[str, int, list[str]]]:
    """Each note, with its number of files and the first few of their names. The most common comes first."""
    counts: collections.Counter[str] = collections.Counter()
    firsts: dict[str, list[str]] = collections.defaultdict(list)
    for note, count, names in notes:
        counts[note] += count
        firsts[note] = sorted(firsts[note] + names)[:NAMED_FILES]
    return [(note, counts[note], firsts[note]) for note in sorted(counts, key=lambda note: (-counts[note], note))]


def _doubts(loaded: LoadedChunk, schema: Schema) -> dict[str, int]:
    """How many examples speak against the reading that was taken."""
    if loaded.facts is None:
        return {"odd_halves": 0, "mask_like_targets": 0}
    table, (height, width, _) = loaded.facts.table, schema.shapes[schema.input_field]
    halves = table["sizes"][table["is_halved"], 0]
    is_odd = np.abs(np.log(halves[:, 0] / halves[:, 1] * height / width)) > math.log(ODD_ASPECT)
    return {"odd_halves": int(is_odd.sum()), "mask_like_targets": int(table["looks_like_mask"].sum())}


def _pixel_shares(pixels: dict[str, Any], classes: tuple[str, ...]) -> dict[str, Any]:
    return {
        "pixel_shares": {
            split: {name: counts[number] / max(1, sum(counts[:IGNORED])) for number, name in enumerate(classes)}
            for split, counts in pixels.items()
        },
        "ignored_share": {split: counts[IGNORED] / sum(counts) for split, counts in pixels.items()},
    }


def _picture_moments(loaded: LoadedChunk, schema: Schema) -> dict[str, list[list[int]]]:
    is_train, moments = loaded.splits == "train", {}
    for index, name in enumerate(schema.fields_of("picture") if is_train.any() else ()):
        height, width, channels = shape = schema.shapes[name]
        if loaded.facts is None:
            moments[name] = _moments(itertools.compress(loaded.contents[name], is_train.tolist()), shape)
        else:
            sums = loaded.facts.table["sums"][is_train, index, :channels].astype(object).sum(axis=0)
            moments[name] = [[int(is_train.sum()) * height * width, *row] for row in sums.tolist()]
    return moments


def _moments(pictures: Iterable[bytes], shape: tuple[int, ...]) -> list[list[int]]:
    """Count, sum and sum of squares, per channel."""
    moments = np.zeros((shape[2], 3), object)
    for length, same_depth in itertools.groupby(pictures, len):
        item_size = length // math.prod(shape)
        scale = WHITE // (256**item_size - 1)
        for channel, plane in enumerate(np.frombuffer(b"".join(same_depth), f"u{item_size}").reshape(-1, shape[2]).T):
            total = int(plane.sum(dtype=np.uint64))
            squares = int(np.square(plane, dtype=f"u{2 * item_size}").sum(dtype=np.uint64))
            moments[channel] += np.array([len(plane), total * scale, squares * scale**2], object)
    return [list(row) for row in moments]
