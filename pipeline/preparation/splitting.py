"""Chooses the training examples that move to val, where the source has no val of its own."""

import collections
import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from configs.errors import InputError
from configs.sections.data import Data
from pipeline.preparation import similarity
from pipeline.sources.items import FileExample

DEFAULT_VAL_FRACTION = 0.1
LEAST_FOR_VAL = 5  # A class of this many has an example on each side.
# When most of the data hangs together as near-duplicates, it is one scene under a fixed camera and not copies.
LOOKALIKE_SHARE, LEAST_LOOKALIKES = 0.5, 20


def seeded_hashes(seed: int, purpose: str, ids: list[str]) -> np.ndarray:
    """63 bits for each example that depend on it alone, so adding others never moves it."""
    digests = [hashlib.blake2b(f"{seed}/{purpose}/{name}".encode(), digest_size=8).digest() for name in ids]
    return (np.frombuffer(b"".join(digests), "<u8") >> 1).astype(np.int64)


def val_fraction(given: set[str], data: Data) -> float:
    """The share of train that moves, for a source with the splits `given`."""
    if "train" not in given:
        found = f"only {' and '.join(sorted(given))} examples" if given else "no examples"
        raise InputError(f"The source has {found}. Add a train folder or file, or pass images with no split folders.")
    if "val" in given:
        return 0
    if data.val_fraction is not None:
        return data.val_fraction
    return DEFAULT_VAL_FRACTION if given == {"train"} or data.val_split == "careful" else 0


def carve_names(names: list[str], given: set[str], data: Data) -> set[str]:
    """Those of the training examples' names that their hashes move."""
    fraction = val_fraction(given, data)
    if not fraction:
        return set()
    is_chosen = seeded_hashes(data.seed, "val", names) < fraction * 2**63
    return set() if is_chosen.all() else set(itertools.compress(names, is_chosen))


def carve_by_hash(examples: list[FileExample], data: Data) -> list[FileExample]:
    carved = carve_names([_name(e) for e in examples if e.split == "train"], {e.split for e in examples}, data)
    return [e._replace(split="val") if e.split == "train" and _name(e) in carved else e for e in examples]


def carve_carefully(
    examples: list[FileExample],
    classes_of: Sequence[tuple[int, ...]],
    digests: np.ndarray,
    thumbnails: np.ndarray,
    data: Data,
) -> tuple[list[FileExample], list[str]]:
    """As by hash, but copies move together and every class is on both sides. Returns notes for the user too."""
    fraction = val_fraction({example.split for example in examples}, data)
    if not fraction:
        return examples, []
    rows = np.flatnonzero([example.split == "train" for example in examples])
    pool = [examples[row] for row in rows.tolist()]
    units, notes = _units(pool, digests[rows], thumbnails[rows])
    names = list(map(_name, pool))
    draws = seeded_hashes(data.seed, "val", names)
    # A unit follows one member. It is chosen by another hash, or large units would nearly always go to val.
    shared = np.flatnonzero(np.bincount(units)[units] > 1)
    shared = shared[np.argsort(seeded_hashes(data.seed, "leader", [names[row] for row in shared.tolist()]))]
    roots, firsts = np.unique(units[shared], return_index=True)
    draws[roots] = draws[shared[firsts]]
    is_val = draws < fraction * 2**63  # By unit, as are the draws now.
    totals = collections.Counter(itertools.chain.from_iterable(classes_of))
    _put_on_both_sides(is_val, draws, units, [classes_of[row] for row in rows.tolist()], totals)
    moved = set(rows[is_val[units]].tolist())
    return [e._replace(split="val") if row in moved else e for row, e in enumerate(examples)], notes


def divided_groups(examples: list[FileExample]) -> list[str]:
    """The groups that the source's own splits cut through."""
    places = collections.Counter(group for group, _ in {(e.group, e.split) for e in examples if e.group is not None})
    return sorted(group for group, count in places.items() if count > 1)


def _name(example: FileExample) -> str:
    return example.id if example.group is None else f"\0{example.group}"


def _units(pool: list[FileExample], digests: np.ndarray, thumbnails: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """For each example, the first row of those that must share its side."""
    groups, group_thumbnails = similarity.group_identical(digests, thumbnails)
    families = np.arange(groups.max() + 1)
    for first, second in similarity.near_pairs(group_thumbnails):
        similarity.connect(families, first, second)
    notes, sizes = [], np.bincount(families)
    if sizes.max() >= LEAST_LOOKALIKES and sizes.max() > LOOKALIKE_SHARE * len(families):
        families = np.where(families == sizes.argmax(), np.arange(len(families)), families)
        notes.append(
            f"{sizes.max():,} pictures look so alike that they cannot all stay on one side of the split, so val may "
            "flatter the model. Give the source a val folder, or name what they share with data.group_column."
        )
    units, rows = np.arange(len(pool)), np.arange(len(pool))
    _, firsts, inverse = np.unique(families[groups], return_index=True, return_inverse=True)
    similarity.connect(units, rows, firsts[inverse])
    seen: dict[str, int] = {}
    leaders = [row if e.group is None else seen.setdefault(e.group, row) for row, e in enumerate(pool)]
    similarity.connect(units, rows, np.array(leaders))
    return units, notes


def _put_on_both_sides(
    is_val: np.ndarray,
    draws: np.ndarray,
    units: np.ndarray,
    classes_of: list[tuple[int, ...]],
    totals: collections.Counter[int],
) -> None:
    """Moves the unit whose draw came nearest, wherever a side lacks a class. It never takes a side's last of one."""
    everything = -1  # As a class of its own, it keeps either side from being empty.
    members: dict[int, set[int]] = collections.defaultdict(set, {everything: set(units.tolist())})
    for unit, classes in zip(units.tolist(), classes_of, strict=True):
        for label in classes:
            members[label].add(unit)
    in_val = {label: int(is_val[list(own)].sum()) for label, own in members.items()}
    needed = [*sorted(label for label in members if totals[label] >= LEAST_FOR_VAL), everything]

    def move(unit: int, to_val: bool) -> bool:
        own = [label for label in members if unit in members[label]]
        if to_val and any(len(members[label]) - in_val[label] == 1 for label in own):
            return False
        is_val[unit] = to_val
        for label in own:
            in_val[label] += 1 if to_val else -1
        return True

    for label in needed:  # First, since a class that is never trained is worse than one that is never measured.
        if in_val[label] == len(members[label]):
            move(max(members[label], key=draws.__getitem__), to_val=False)
    for label in needed:
        if not in_val[label]:
            any(move(unit, to_val=True) for unit in sorted(members[label], key=draws.__getitem__))
