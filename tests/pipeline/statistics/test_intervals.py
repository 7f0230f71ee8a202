import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipeline.artifacts.metric_text import show, show_with_interval
from pipeline.statistics import intervals
from trainer.metrics import sliced_wasserstein


@given(st.integers(1, 500).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_right_and_wrong_answers_get_wilsons_interval(case):
    right, count = case
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert intervals.of_mean(np.arange(count) < right) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("count", [8, 24, 1500])
def test_intervals_of_a_skewed_mean_hold_the_truth_about_as_often_as_they_claim(count):
    samples = np.random.RandomState(0).gamma(3, size=(400, count))
    found = [intervals.of_mean(sample) for sample in samples]
    assert 0.91 < np.mean([low < 3 < high for low, high in found]) < 0.98
    assert intervals.of_mean(samples[0]) == found[0]


def test_resampling_agrees_with_the_formula_and_skips_what_is_undefined():
    values = np.random.RandomState(0).normal(size=200)
    found = intervals.resampled(lambda rows: {"mean": values[rows].mean(), "undefined": np.nan}, len(values))
    assert found == {"mean": pytest.approx(intervals.of_mean(values), abs=0.02)}


@pytest.mark.parametrize("values", [[], [0.3], [0.3, np.inf], [0.3, np.nan]])
def test_there_is_no_interval_where_the_values_cannot_tell(values):
    assert intervals.of_mean(np.array(values)) is None


def test_the_interval_of_swd_is_as_wide_as_it_varies_between_splits(monkeypatch):
    monkeypatch.setattr(sliced_wasserstein, "PATCHES", 240)
    generator, results, reaches = np.random.RandomState(0), [], []
    for _ in range(30):
        targets = generator.normal(size=(24, 8, 8, 1)).astype(np.float32)
        distance = sliced_wasserstein.PatchDistance(24)
        distance.add(targets * generator.uniform(0, 1, (24, 1, 1, 1)).astype(np.float32), targets)
        results.append(distance.result())
        reaches.append(distance.interval(results[-1])[1] - results[-1])
    assert 0.8 < np.mean(reaches) / (1.96 * np.std(results)) < 1.6


@pytest.mark.parametrize(
    ("value", "interval", "text"),
    [
        (1, intervals.of_share(1, 24), "1.00 (0.86 to 1.00)"),
        (0.93217, intervals.of_share(0.93217, 10_000), "0.932 (0.927 to 0.937)"),
        (432.1, (301, 563), "430 (300 to 560)"),
        (-0.0001, (-0.031, 0.032), "0.00 (-0.03 to 0.03)"),
        (0.123456789, (0.12345678, 0.12345679), "0.1235 (0.1235 to 0.1235)"),
        (0.1004, None, "0.10"),
        (0, (0, 0), "0 (0 to 0)"),
        (None, None, "undefined"),
    ],
)
def test_a_score_is_shown_to_the_digit_that_its_interval_supports(value, interval, text):
    assert show_with_interval(value, interval, 24) == text


@given(st.floats(-100, 100), st.floats(0.1, 1000))
def test_rounding_moves_a_score_by_a_small_part_of_its_interval(value, reach):
    assert abs(float(show(value, (value - reach, value + reach))) - value) <= reach / 2
