"""The careful split, and the search for copies that it shares with the leak check."""

import collections

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.sections.data import Data
from pipeline.preparation import leaks, similarity, splitting
from pipeline.sources.items import FileExample

CAREFUL = Data(val_split="careful")


def thumbnails(seeds, spread=100, noise=0):
    """One picture a seed, around a common scene. `noise` makes each a little different, as saving it again would."""
    scene = np.random.default_rng(10**6).normal(128, 40, (16, 16)) if spread < 50 else 128
    own = np.stack([np.random.default_rng(seed).uniform(-spread, spread, (8, 8)) for seed in seeds])
    pixels = scene + own.repeat(2, 1).repeat(2, 2)
    return (pixels + np.random.default_rng(0).uniform(-noise, noise, pixels.shape)).clip(0, 255).astype(np.uint8)


def carve(labels, *, seeds=None, groups=None, spread=100):
    examples = [FileExample(str(n), "train", (), label, group=groups and groups[n]) for n, label in enumerate(labels)]
    pictures = thumbnails(seeds or range(len(labels)), spread, noise=2)
    digests = np.arange(len(labels), dtype=np.uint64)
    carved, notes = splitting.carve_carefully(examples, [(n,) for n in labels], digests, pictures, CAREFUL)
    return [example.split for example in carved], notes


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=2, max_size=80))
def test_a_class_of_five_is_on_both_sides_and_nothing_else_leaves_its_hash(labels):
    splits, _ = carve(labels)
    hashed = splitting.seeded_hashes(0, "val", list(map(str, range(len(labels))))) < 0.1 * 2**63
    for label, count in collections.Counter(labels).items():
        rows = [row for row, own in enumerate(labels) if own == label]
        assert count < 5 or {splits[row] for row in rows} == {"train", "val"}
        moved = sum((splits[row] == "val") != hashed[row] for row in rows)
        may_move = len(set(hashed[rows])) == 1 if count >= 5 else len(set(hashed)) == 1
        assert moved <= may_move


def test_copies_and_groups_stay_together_and_val_keeps_its_share():
    seeds, groups = [n // 3 for n in range(900)], [f"site {n // 2}" if n < 300 else None for n in range(900)]
    splits, notes = carve([n % 2 for n in range(900)], seeds=seeds, groups=groups)
    for names in (seeds, groups[:300]):
        assert len(set(zip(names, splits, strict=False))) == len(set(names))
    assert 45 < splits.count("val") < 150
    assert not notes


def test_one_scene_under_a_fixed_camera_still_gets_a_val_and_a_warning():
    splits, notes = carve([n % 2 for n in range(200)], spread=1)
    assert 8 < splits.count("val") < 40
    assert "look so alike" in notes[0]


def test_leaks_are_found_among_many_similar_pictures_with_few_comparisons():
    count, copies = 6000, 200
    pictures = thumbnails([*range(count), *range(copies)], spread=12, noise=1.5)
    whole = {
        "ids": np.arange(count + copies).astype(str),
        "splits": np.array(["train"] * (count - 500) + ["val"] * (500 + copies)),
        "digests": np.arange(count + copies, dtype=np.uint64),
        "thumbnails": pictures,
    }
    found = leaks.find_copies(lambda: [whole], ())[0]
    assert {(int(leak["id"]) - count, int(leak["train_id"])) for leak in found} == {(n, n) for n in range(copies)}
    compared = sum(leaves.size * leaves.shape[1] for leaves in similarity._leaves(pictures.reshape(-1, 256)))
    assert compared < 400 * len(pictures)
