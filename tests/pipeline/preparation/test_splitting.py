"""The careful split, and the search for copies that it shares with the leak check."""

import collections

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from configs.sections.data import Data
from pipeline.formats.records import digest_of
from pipeline.preparation import leaks, similarity, splitting
from tests.support.pictures import CLASSES, encoded, examples, manifest, picture, prepare, write

CAREFUL = Data()


def thumbnails(seeds, spread=100, noise=0):
    """One image a seed, around a common scene. `noise` makes each a little different, as saving it again would."""
    scene = np.random.default_rng(10**6).normal(128, 40, (16, 16)) if spread < 50 else 128
    own = np.stack([np.random.default_rng(seed).uniform(-spread, spread, (8, 8)) for seed in seeds])
    pixels = scene + own.repeat(2, 1).repeat(2, 2)
    return (pixels + np.random.default_rng(0).uniform(-noise, noise, pixels.shape)).clip(0, 255).astype(np.uint8)


def carve(labels, *, seeds=None, groups=None, spread=100, digests=None):
    families, notes = leaks.copies(np.arange(len(labels)), thumbnails(seeds or range(len(labels)), spread, noise=2))
    digests = np.array([digest_of(str(n).encode()) for n in digests or range(len(labels))], np.uint64)
    tied = leaks.joined(families, groups or [None] * len(labels))
    return splitting.stratified([(n,) for n in labels], tied, digests, np.zeros(len(labels), bool), CAREFUL), notes


@given(st.lists(st.integers(0, 5), min_size=2, max_size=200))
def test_each_class_gives_its_share_and_one_of_five_is_on_both_sides(labels):
    is_val, fraction = carve(labels)[0], 4 / len(labels) if 12 <= len(labels) < 20 else min(0.2, 30 / len(labels))
    assert is_val.sum() >= 4 or len(labels) < 12
    for label, count in collections.Counter(labels).items():
        moved = is_val[np.equal(labels, label)].sum()
        assert moved < count and (count < 5 or moved > 0)
        assert -1 < moved - fraction * count <= 3


def test_classes_of_42_and_30_are_both_measured():
    for start in range(0, 2000, 100):
        is_val = carve([0] * 42 + [1] * 30, digests=range(start, start + 72))[0]
        assert (is_val[:42].sum(), is_val[42:].sum()) == (8, 6)


def test_adding_and_relabelling_move_few_others():
    labels = [n % 4 for n in range(1000)]
    before = carve(labels)[0]
    after = carve([3, 3, 3, 0, 1, *labels[5:], *[2] * 10])[0]
    assert before.sum() == 100 and (before != after[:1000]).sum() <= 4


def test_copies_and_groups_stay_together_and_val_keeps_its_share():
    seeds, groups = [n // 3 for n in range(900)], [f"site {n // 2}" if n < 300 else None for n in range(900)]
    is_val, notes = carve([n % 2 for n in range(900)], seeds=seeds, groups=groups)
    for names in (seeds, groups[:300]):
        assert len(set(zip(names, is_val, strict=False))) == len(set(names))
    assert 84 < is_val.sum() < 96
    assert not notes


def test_one_scene_under_a_fixed_camera_still_gets_a_val_and_a_warning():
    is_val, notes = carve([n % 2 for n in range(200)], spread=1)
    assert is_val.sum() == 30
    assert "look so alike" in notes[0]


def test_leaks_are_found_among_many_similar_pictures_with_few_comparisons():
    count, copies = 6000, 200
    pictures = thumbnails([*range(count), *range(copies)], spread=12, noise=1.5)
    splits, rows = np.array(["train"] * (count - 500) + ["val"] * (500 + copies)), np.arange(count + copies)
    found = leaks.describe_leaks(leaks.copies(rows, pictures)[0], splits, rows)
    assert {(int(leak["id"]) - count, int(leak["train_id"])) for leak in found} == {(n, n) for n in range(copies)}
    compared = sum(leaves.size * leaves.shape[1] for leaves in similarity._leaves(pictures.reshape(-1, 256)))
    assert compared < 400 * len(pictures)


def test_a_val_of_copies_is_replaced_by_one_from_train_and_test_never_stands_in():
    files = {f"train/{n % 2}/{n}.png": picture(n) for n in range(40)}
    files |= {f"val/{n % 2}/copy{n}.jpg": encoded(picture(n), "JPEG", quality=98) for n in range(20)}
    files |= {f"test/{n % 2}/{n}.png": picture(n) for n in range(40, 46)}
    prepare(write("source", files), "--set=data.size=32", config=CLASSES).succeeded()
    assert [len(examples(split)) for split in ("train", "val", "test")] == [32, 8, 6]
    assert len(manifest()["leaks"]) == 20 and not any("copy" in name for name in examples("val"))


def test_no_patient_is_in_train_and_scored_and_no_image_with_two_labels_is_scored():
    files = {f"{'test' if n >= 56 else 'train'}/{n}.png": picture(n) for n in range(62)}
    rows = [f"{name},{'ab'[n % 2]},p{n // 3}" for n, name in enumerate(files)]
    files |= {f"train/twin{n}.png": picture(100 + n // 2) for n in range(40)}
    rows += [f"train/twin{n}.png,{'ab'[n % 2]}," for n in range(40)]
    write("source", files | {"labels.csv": "\n".join(["file,label,patient_id", *rows]).encode()})
    assert "groups by the column `patient_id`" in prepare("source", config=CLASSES).succeeded().text
    train, val, test = (
        {own["columns"]["patient_id"] for own in examples(s).values()} for s in ("train", "val", "test")
    )
    assert val and "" not in val and not train & (val | test) and test == {"p19", "p20"}
    assert {own["group"] for own in examples("val").values()} == val
