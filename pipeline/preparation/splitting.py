"""Draws the splits: which training examples move to val, and which held-out ones cannot be scored."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from configs.sections.data import Data
from pipeline.files.content_cache import Table
from pipeline.preparation import leaks, siblings, similarity
from pipeline.schema import RUN
from pipeline.sources.items import FileExample

DEFAULT_VAL_FRACTION = 0.1
# A tenth of a small source is too few to tell a good model from a lucky one, so it gives up to a fifth.
WANTED_IN_VAL, MOST_VAL_FRACTION = 30, 0.2
LEAST_TO_PASS = 4  # With fewer in val, even a perfect model may be luck, so they are taken if they are at most a third.
RUNS_FOR_FOLDS, RUNS_FOR_VAL = 10, 40  # Of a class that hangs together. What is scored needs several of each.
LEAST_LEFT_IN_VAL, LISTED = 10, 6
LEAST_FOR_VAL = 5  # A class of this many has an example on each side.


class Assignment(NamedTuple):
    splits: np.ndarray  # Each example's. It is empty for a held-out one that cannot be scored, which is left out.
    groups: list[str]  # A name that examples share with their copies and their group, or empty.
    findings: dict[str, Any]  # For the manifest: notes, leaks and conflicts.


class SiblingFinder(NamedTuple):
    method: str  # A value of data.siblings.
    likeness: Callable[[np.ndarray], siblings.Likeness]  # Of some rows.


def assign(
    examples: list[FileExample],
    facts: Table,
    strata: Sequence[tuple[int, ...]],
    spell: Callable[[FileExample], tuple[str, ...]],
    config: Config,
    finder: SiblingFinder | None,
) -> Assignment:
    """Examples with no thumbnails keep their published splits: exact copies among them are reported, and stay."""
    data, found = config.data, dict[str, Any]()
    wants_folds = bool(config.model.fold_count) and not data.val_fraction
    ids, labels = [example.id for example in examples], [example.value or example.classes for example in examples]
    given, digests = np.array([example.split for example in examples], "U5"), facts["digest"]
    check_has_train(set(given.tolist()))
    splits, names, notes = given.copy(), [""] * len(ids), list[str]()
    families = groups = digests
    is_run = np.zeros(len(ids), bool)
    if is_careful := "thumbnail" in facts:
        families, notes = leaks.copies(digests, facts["thumbnail"])
        groups = leaks.joined(families, [example.group for example in examples])
        if finder and not all(example.group for example in examples):
            runs = RUNS_FOR_FOLDS if wants_folds else RUNS_FOR_VAL
            groups, is_run, found, of_siblings = _with_siblings(groups, examples, digests, finder, runs)
            notes = of_siblings or notes
            if finder.method != data.siblings and getattr(config.model, "backbone", None):
                notes.append("TensorFlow is not installed, so siblings were found by pixels. Features find more.")
        for row in np.flatnonzero(np.bincount(groups)[groups] > 1).tolist():
            first = examples[groups[row]]
            names[row] = first.group or f"{RUN if is_run[groups[row]] else ''}{first.split}/{first.id}"
        has_two_labels = leaks.conflicting(digests, labels)
        splits[leaks.leaking(groups, splits) | (has_two_labels & (splits != "train"))] = ""
        if (splits == "val").sum() < min(LEAST_LEFT_IN_VAL, (given == "val").sum() / 2):  # Too few to measure by.
            splits[splits == "val"] = "train"
    rows, left = np.flatnonzero(splits == "train"), set(splits.tolist()) - {""}
    if wants_folds and "val" not in left:
        found["cross_validated"] = True
    elif data.val_split == "hash" or not is_careful:
        firsts = map(examples.__getitem__, (groups[rows] if is_careful else rows).tolist())
        splits[rows[by_hash([f"\0{e.group}" if e.group else e.id for e in firsts], left, data)]] = "val"
    elif "val" not in left:
        own = [strata[row] for row in rows.tolist()]
        splits[rows[stratified(own, groups[rows], digests[rows], has_two_labels[rows], data)]] = "val"

    sides = given if is_careful else splits
    if any(example.marks for example in examples):  # One scene with another small object in it is no conflict.
        families = digests
    findings = {
        "notes": notes,
        "leaks": leaks.describe_leaks(groups, sides, ids),
        "conflicts": leaks.describe_conflicts(
            families, sides, ids, labels, lambda row: ", ".join(spell(examples[row]))
        ),
        "leaks_are_left_out": is_careful,
    }
    return Assignment(splits, names, findings | found)


def _with_siblings(
    groups: np.ndarray, examples: list[FileExample], digests: np.ndarray, finder: SiblingFinder, runs: int
) -> tuple[np.ndarray, np.ndarray, dict[str, Any], list[str]]:
    """The groups, which examples are in runs, what the manifest says of them, and notes for the user."""
    _, firsts, images = np.unique(digests, return_index=True, return_inverse=True)
    if len(firsts) < siblings.LEAST_IMAGES:
        return groups, np.zeros(len(groups), bool), {}, []
    counts = collections.Counter(example.labels for example in examples)  # A common set of labels acts as a class.
    common = {labels: number for number, labels in enumerate(counts, 1) if counts[labels] >= siblings.LEAST_IN_A_CLASS}
    numbers = [common.get(own.labels, 0) if own.label is None else own.label for own in examples]
    classes = np.unique(numbers, return_inverse=True)[1]
    given = np.array([example.split for example in examples])
    leaders, is_chained = siblings.find(finder.likeness(firsts), classes[firsts], (given == "train")[firsts])
    is_cut = np.zeros(len(groups), bool)
    before, groups = groups, similarity.connected(groups, np.arange(len(groups)), firsts[leaders][images])
    for is_held in (given == "val", given == "test"):  # One video as a whole split would leave it no interval.
        sizes = np.bincount(groups[is_held], minlength=len(groups))
        is_most = (groups == sizes.argmax()) & (2 * sizes.max() > is_held.sum())
        if is_held[is_most].all():
            is_cut |= is_most
            groups = siblings.in_runs(
                np.where(is_most, before, groups), np.flatnonzero(is_most), classes, RUNS_FOR_FOLDS
            )
    sizes = np.bincount(groups)
    largest = [np.flatnonzero(groups == own) for own in np.argsort(-sizes, kind="stable")[:LISTED] if sizes[own] > 1]
    found = {
        "by": finder.method,
        "images": int(sizes[sizes > 1].sum()),
        "groups": int((sizes > 1).sum()),
        "largest": [
            {"images": len(rows), "files": [file.name for row in rows[:LISTED] for file in examples[row].files[:1]]}
            for rows in largest
        ],
    }
    chained = np.flatnonzero(is_chained[images] & (given == "train"))
    note = (
        f"{len(chained):,} training images hang together, as under a fixed camera, so they are split in runs of "
        "consecutive files. The score may flatter the model on another day or camera. Name what they share with "
        "data.group_column."
    )
    is_cut[chained] = True
    return siblings.in_runs(groups, chained, classes, runs), is_cut, {"siblings": found}, [note] * bool(len(chained))


def seeded_hashes(seed: int, purpose: str, ids: list[str]) -> np.ndarray:
    """63 bits for each example that depend on it alone, so adding others never moves it."""
    digests = [hashlib.blake2b(f"{seed}/{purpose}/{name}".encode(), digest_size=8).digest() for name in ids]
    return (np.frombuffer(b"".join(digests), "<u8") >> 1).astype(np.int64)


def check_has_train(given: set[str]) -> None:
    if "train" not in given:
        found = f"only {' and '.join(sorted(given))} examples" if given else "no examples"
        raise InputError(f"The source has {found}. Add a train folder or file, or pass images with no split folders.")


def by_hash(names: list[str], given: set[str], data: Data) -> np.ndarray:
    """Which of the training examples' names move to val, for a source with the splits `given`."""
    fraction = DEFAULT_VAL_FRACTION * (given == {"train"}) if data.val_fraction is None else data.val_fraction
    if "val" in given or not fraction:
        return np.zeros(len(names), bool)
    is_chosen = seeded_hashes(data.seed, "val", names) < fraction * 2**63
    return np.asarray(is_chosen & ~is_chosen.all())


def stratified(
    classes_of: Sequence[tuple[int, ...]], groups: np.ndarray, digests: np.ndarray, is_barred: np.ndarray, data: Data
) -> np.ndarray:
    """Which training examples move to val: whole groups, and about the same share of each class.

    Groups queue by a hash of their pixels, so adding, renaming or relabelling files moves few others. A group with an
    example that `is_barred` stays in train.
    """
    fraction = data.val_fraction
    if fraction is None:
        fraction = min(max(WANTED_IN_VAL / len(groups), DEFAULT_VAL_FRACTION), MOST_VAL_FRACTION)
        if len(groups) >= 3 * LEAST_TO_PASS:
            fraction = max(fraction, LEAST_TO_PASS / len(groups))
    if not fraction:
        return np.zeros(len(groups), bool)
    draws = seeded_hashes(data.seed, "val", list(map(str, digests.tolist())))
    # A group takes one member's place. Another hash picks the member, or large groups would always come first.
    order = np.argsort(digests, kind="stable")
    leaders = order[np.unique(groups[order], return_index=True)[1]]
    queue = groups[leaders[np.argsort(draws[leaders], kind="stable")]].tolist()

    everything = -1  # As a class of its own, it fills val up where there are no classes, or many rare ones.
    holds: dict[int, list[int]] = collections.defaultdict(list)
    for group, classes in zip(groups.tolist(), classes_of, strict=True):
        holds[group] += (*classes, everything)
    totals, barred = collections.Counter(itertools.chain(*holds.values())), set(groups[is_barred].tolist())
    queue.sort(key=lambda group: holds[group].count(everything) > 2 * fraction * len(groups))  # It would fill val.
    queues = collections.defaultdict(list)
    for group in (group for group in queue if group not in barred):
        for label in set(holds[group]):
            queues[label].append(group)

    moved, in_val = set[int](), collections.Counter[int]()
    for label in sorted(queues, key=lambda label: (label == everything, totals[label], label)):  # The rarest first.
        is_needed = label == everything or totals[label] >= LEAST_FOR_VAL
        for group in (group for group in queues[label] if group not in moved):
            counts = collections.Counter(holds[group])
            is_too_many = in_val[label] + counts[label] / 2 > fraction * totals[label]
            if is_too_many and (in_val[label] or not is_needed):
                break
            if all(in_val[own] + count < totals[own] for own, count in counts.items()):  # Train keeps every class.
                moved.add(group)
                in_val.update(counts)
    return np.isin(groups, list(moved))
