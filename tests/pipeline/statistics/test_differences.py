"""Two models on the same examples, and on only the classes that both know."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.schema import Data
from pipeline import tasks
from pipeline.fields import Numbers
from pipeline.statistics import differences
from pipeline.statistics.differences import Series
from tests.support.schemas import schema_for


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 3000), st.integers(1, 3000))
def test_the_sign_test_is_the_binomial_test(better, worse):
    expected = pytest.importorskip("scipy.stats").binomtest(better, better + worse).pvalue
    assert differences.sign_test(better, worse) == pytest.approx(expected, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(("mended", "is_beyond_noise"), [(0, False), (1, False), (5, False), (6, True)])
def test_a_few_mended_mistakes_are_noise(mended, is_beyond_noise):
    old, new = (Series.mean_of(np.arange(100) >= wrong) for wrong in (10, 10 - mended))
    found = differences.between("accuracy", True, old, new, np.arange(100))
    assert (found.better, found.worse, found.is_beyond_noise) == (mended, 0, is_beyond_noise)


@pytest.mark.parametrize("is_mean", [True, False])
def test_pairing_shows_a_small_steady_gain_among_examples_that_differ_widely(is_mean):
    generator = np.random.default_rng(0)
    errors, noise = generator.uniform(0, 1, 50), generator.normal(0, 0.01, 50)
    for gain, expected in ((0, False), (0.01, True)):
        sides = [Series.mean_of(each) for each in (errors, errors + noise - noise.mean() - gain)]
        sides = sides if is_mean else [Series(side.of) for side in sides]
        assert differences.between("l1", False, *sides, np.arange(50)).is_beyond_noise == expected


def scored(kind, truth, predicted):
    """Each comparison's metric and value, on the first and the last of three classes."""
    schema = schema_for(Data(kind="masks" if kind == "mask" else "classes"), "abc", truth=kind)
    name, field = ("output", schema.fields[kind]) if kind == "mask" else ("probabilities", Numbers((3,)))
    task = tasks.find(schema, {name: field})
    kept = task.keep_shared({kind: np.array(truth), name: np.array(predicted)}, np.array([0, 2]))
    return [(metric, series.of(np.flatnonzero(kept["counts"]))) for metric, series in task.shared_series(kept).values()]


def test_one_label_is_chosen_among_the_shared_classes_and_among_all():
    found = scored("label", [0, 1, 2, 2], [[0.3, 0.6, 0.1], [0, 1, 0], [0, 0, 1], [0.9, 0, 0.1]])
    assert found == [("accuracy", 2 / 3), ("accuracy", 1 / 3)]


def test_several_labels_and_masks_leave_the_other_classes_out():
    truth, scores = [[1, 1, 0], [0, 0, 1]], [[0.9, 0, 0.9], [0.1, 1, 0.1]]
    assert scored("labels", truth, scores)[0] == ("mean_average_precision", (1 + 0.5) / 2)
    # Calling a pixel by a class that is not shared is a miss. A pixel that truly is of one counts for nothing.
    assert scored("mask", [[0, 0, 1, 255, 2, 2]], [[0, 1, 0, 0, 2, 255]])[0] == ("miou", 0.5)
