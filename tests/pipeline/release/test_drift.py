"""Drift between prepared datasets, what a served model has seen, and the arithmetic of both."""

import math
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.dataset import Dataset
from pipeline.preparation import drift, profiling
from pipeline.release.registry import Version
from pipeline.release.served_model import ServedModel
from pipeline.statistics import shifts
from pipeline.statistics.shifts import Moments
from tests.support.commands import call
from tests.support.pictures import picture, write

COLOURS = ("red", "green", "blue")


def photos(seeds, *, light=1.0, names=COLOURS, side=20, split="train"):
    def photo(seed):
        tinted = picture(seed, side + seed % 5, side + seed % 7) // 2 + np.eye(3, dtype=np.uint8)[seed % 3] * 127
        return (tinted * light).astype(np.uint8)

    return {f"{split}/{names[seed % 3]}/{seed}.png": photo(seed) for seed in seeds}


def prepared(folder, files, *flags):
    write(folder / "source", files)
    places = [f"--source={folder}/source", f"--data_dir={folder}/dataset"]
    call(
        "pipeline.prepare", "--config=images", "--set=data.size=12", "--set=data.val_fraction=0.1", *places, *flags
    ).succeeded()
    return Dataset.open(str(folder / "dataset"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("first"), photos(range(90)))


def drifted(old, new):
    return {finding.aspect: finding.text for finding in drift.compare(old, new) if finding.has_drifted}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (photos(range(90, 180)), {}),
        (photos(range(90, 180), light=0.7, side=40), {"channels": "image red from", "sizes": "width from 23 to 43"}),
        (photos(range(90, 180), names=("green", "red", "navy")), {"labels": "green", "classes": "New classes: navy"}),
    ],
    ids=["another half", "darker and larger", "relabelled"],
)
def test_another_half_is_quiet_unless_it_was_changed(first, tmp_path, files, expected):
    found = drifted(profiling.measure(first), profiling.measure(prepared(tmp_path, files)))
    assert found.keys() == expected.keys(), found
    assert all(words in found[aspect] for aspect, words in expected.items()), found


def test_shares_are_compared_among_the_classes_of_both(first):
    old = profiling.measure(first)
    grown, skewed = (
        old.model_copy(update={"class_counts": counts})
        for counts in (old.class_counts | {"navy": 900}, old.class_counts | {"red": 300})
    )
    assert list(drifted(old, grown)) == ["classes"]
    assert "red from 33.3% to 83.3%" in drifted(old, skewed)["class_shares"]


def test_features_show_other_pictures_and_other_labels_and_seldom_cry_wolf(first):
    generator, base = np.random.default_rng(0), profiling.measure(first)
    centres, scales = generator.normal(size=(3, 40)) / 3, np.arange(1, 41) ** -0.5

    def sample(order=(0, 1, 2), offset=0, maker="backbone"):
        labels = generator.integers(3, size=90)
        rows = centres[labels] + generator.normal(size=(90, 40)) * scales + offset
        space = profiling.space(maker, rows, [[order[label]] for label in labels], COLOURS)
        return base.model_copy(update={"features": space})

    assert sum(bool(drifted(sample(), sample())) for _ in range(200)) <= 2
    assert list(drifted(sample(), sample(offset=0.3))) == ["features"]
    assert list(drifted(sample(), sample(order=(1, 0, 2)))) == ["labels"]
    assert not drifted(sample(), sample(offset=0.3, maker="another backbone"))


def test_seen_examples_are_found_by_content_at_any_size_and_a_version_with_no_profile_by_its_dataset(first, tmp_path):
    trained = {int(example["id"].rpartition("/")[2]) for example in first.examples("train")}
    new = prepared(tmp_path, photos(range(200, 209)) | photos(range(80, 100), split="val"), "--set=data.size=16")
    rows = profiling.seen_rows(profiling.measure(first), new, "val")
    seeds = np.array([int(example["id"].rpartition("/")[2]) for example in new.examples("val")])
    assert set(seeds[rows]) == trained & set(range(80, 100)) != set()

    lineage = {"data_fingerprint": "a" * 64, "data_digest": first.content_digest}
    version, kept = Version(1, str(tmp_path / "serving/1"), lineage), tmp_path / "data" / ("a" * 12)
    (finding,) = ServedModel(str(tmp_path), version, False).drift_to(profiling.measure(new), None)
    assert "dataset is gone" in finding.text
    shutil.copytree(first.folder, kept, ignore=shutil.ignore_patterns("facts"))
    profile = ServedModel(str(tmp_path), version, False).profile
    assert not drifted(profile, profiling.measure(first))
    assert len(profiling.seen_rows(profile, first, "train")) == first.count("train")
    assert len(profiling.seen_rows(profile, first, "val")) == 0


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(10, 2000), st.integers(10, 2000), st.floats(0, 1.5))
def test_a_shift_of_one_number_is_students_test(old_count, new_count, distance):
    stats = pytest.importorskip("scipy.stats")
    old, new = Moments(count=old_count, mean=[0], variance=1), Moments(count=new_count, mean=[distance], variance=1.5)
    expected = stats.ttest_ind_from_stats(0, 1, old_count, distance, math.sqrt(1.5), new_count).pvalue
    found = shifts.shift(old, new).chance
    assert expected / 1.2 <= found <= expected * 2 if expected > 1e-4 else found < drift.CHANCE


@settings(max_examples=100, derandomize=True, deadline=None)
@given(*[st.integers(1, 500)] * 4)
def test_a_difference_of_shares_is_the_g_test(old, old_rest, new, new_rest):
    stats = pytest.importorskip("scipy.stats")
    expected = stats.chi2_contingency([[old, old_rest], [new, new_rest]], lambda_="log-likelihood").pvalue
    assert shifts.share_chance(old, old + old_rest, new, new + new_rest) == pytest.approx(expected, abs=1e-6)
