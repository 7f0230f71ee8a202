import collections
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline.preparation import folds, siblings
from tests.support import photos
from tests.support.pictures import CLASSES, examples, manifest, picture, prepare, write


def things(count, views, spread=0.5, width=256, seed=0):
    """Features of several views of each thing, and which thing each shows."""
    generator, shown = np.random.RandomState(seed), np.arange(count).repeat(views)
    return generator.normal(size=(count, width))[shown] + spread * generator.normal(size=(len(shown), width)), shown


def found(features, classes):
    return siblings.find(siblings.of_features(features), classes)


def scene(seed):
    noise = np.random.default_rng(seed).integers(40, 180, (10, 10, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(noise).resize((32, 32), Image.Resampling.BICUBIC))


def copies(seed):
    return scene(seed), scene(seed)[:, ::-1], (scene(seed) * 0.6).astype(np.uint8)


@pytest.mark.parametrize(("count", "views"), [(20, 3), (50, 6), (10, 40), (1500, 3)])
def test_views_of_one_thing_are_one_group_in_bursts_in_long_clips_and_in_large_sets(count, views):
    features, shown = things(count, views)
    groups, is_chained = found(features, shown % 2)
    assert np.mean(groups == shown * views) > 0.98 and not is_chained.any()


def test_a_few_bursts_are_found_among_single_images():
    features = np.vstack([things(3, 4)[0], things(300, 1, seed=1)[0]])
    assert found(features, np.arange(312) // 4 % 2)[0].tolist() == [0] * 4 + [4] * 4 + [8] * 4 + [*range(12, 312)]


@pytest.mark.parametrize(("count", "width"), [(16, 4), (60, 6), (400, 8), (400, 256)])
def test_independent_images_stay_alone_even_if_they_vary_in_few_ways(count, width):
    groups, is_chained = found(things(count, 1, width=width)[0], np.arange(count) % 2)
    assert len(set(groups)) == count and not is_chained.any()


def test_no_image_is_compared_with_more_than_a_fixed_number():
    vectors = things(9000, 1, width=8)[0]
    assert sum(len(leaf) ** 2 for leaf in siblings._leaves(vectors)) <= len(vectors) * siblings.LEAF * siblings.TREES


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_whole_class_or_a_camera_is_no_group_and_is_split_in_runs(is_mixed):
    features, camera = things(2, 100, spread=0.3)
    classes = np.arange(200) % 2 if is_mixed else camera
    groups, is_chained = found(features, classes)
    assert len(set(groups)) == 200 and is_chained.all()
    runs = siblings.in_runs(groups, np.arange(200), classes, 10)
    assert all((runs[classes == own] == runs[classes == own][::10].repeat(10)).all() for own in (0, 1))
    assert len(set(runs)) == 20


@pytest.mark.parametrize("by", ["pixels", "features"])
def test_copies_stay_on_one_side_whatever_their_names_and_are_not_scored_across_given_splits(by):
    names = iter(np.random.default_rng(0).permutation(1000))
    files = {f"train/{n % 2}/{next(names)}.png": (n, copy) for n in range(30) for copy in copies(n)}
    tested = {f"test/{n % 2}/{n}.png": scene(n)[:, ::-1] // 2 for n in range(27, 36)}
    write("source", {name: copy for name, (_, copy) in files.items()} | tested)
    if by == "features":  # A random backbone is not blind to a mirror, so it gets copies with a little noise.
        for name, seed in [*((name, n) for name, (n, _) in files.items()), *zip(tested, range(27, 36), strict=True)]:
            write(
                "source",
                {name: scene(seed) + np.random.default_rng(next(names)).integers(0, 14, (32, 32, 3), np.uint8)},
            )
    config = CLASSES if by == "pixels" else [flag for flag in photos.small("photos_finetune") if "batch" not in flag]
    assert f"By their {by}, 93 images are siblings, in 30 groups" in prepare("source", config=config).succeeded().text
    train, val = ({files[f"train/{name}.png"][0] for name in examples(split)} for split in ("train", "val"))
    assert val and not train & val
    assert (len(manifest()["leaks"]), len(examples("test"))) == (3, 6)
    assert Image.open(Path("data/siblings.png")).width > 100
    prepare("source", "--set=data.siblings=none", config=config).succeeded()
    assert "siblings" not in manifest() and not Path("data/siblings.png").exists()


def test_masks_beside_a_classifiers_photos_are_passed_over():
    files = {f"{name}/Imgs/{n}": picture(n + 10 * len(name)) for name in ("free", "crack") for n in range(3)}
    write(
        "source",
        {f"{n}.jpg": photos.encoded(own, "JPEG") for n, own in files.items()}
        | {f"{n}.png": own * 0 for n, own in files.items()},
    )
    assert "6 files such as crack/Imgs/0.png are masks" in prepare("source", config=CLASSES).succeeded().text


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 6)), min_size=1, max_size=60))
def test_folds_keep_groups_whole_and_share_out_each_class(drawn):
    groups = [group for group, (_, size) in enumerate(drawn) for _ in range(size)]
    labels = [drawn[group][0] for group in groups]
    assigned = folds.assign([[own] for own in labels], groups, np.random.RandomState(0).permutation(len(groups)), 5)
    assert len(set(zip(groups, assigned, strict=True))) == len(drawn)
    for label, count in collections.Counter(labels).items():
        sizes = np.bincount(assigned[np.equal(labels, label)], minlength=5)
        assert np.abs(sizes - count / 5).max() <= 6
        assert (sizes > 0).sum() >= min(2, sum(own == label for own, _ in drawn))


def test_new_examples_move_few_others_to_another_fold():
    strata, draws = [[n % 4] for n in range(1010)], np.random.RandomState(0).permutation(1010)
    before, after = (folds.assign(strata[:count], range(count), draws[:count], 5) for count in (1000, 1010))
    assert (before != after[:1000]).sum() < 20
