import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.metrics import feature_distances
from trainer.metrics.feature_distances import fid, kid, kid_shares


def features(seed, count, width):
    """Each prediction resembles its own target."""
    random = np.random.default_rng(seed)
    real = random.normal(size=(count, width))
    return 0.5 * real + random.normal(1, 0.7, (count, width)), real


def plain_kid(predicted, real):
    def mean(pairs):
        return np.mean([(first @ second / len(first) + 1) ** 3 for first, second in pairs])

    within = mean(itertools.permutations(predicted, 2)) + mean(itertools.permutations(real, 2))
    return within - 2 * mean(itertools.product(predicted, real))


@given(st.integers(0, 99), st.integers(3, 8), st.integers(1, 12))
def test_kid_and_its_shares_are_the_definition_and_its_jackknife(seed, count, width):
    predicted, real = features(seed, count, width)
    left_out = np.array([plain_kid(np.delete(predicted, n, 0), np.delete(real, n, 0)) for n in range(count)])
    expected = plain_kid(predicted, real) - (count - 1) * (left_out - left_out.mean())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feature_distances, "KERNEL_VALUES", 2 * count)
        np.testing.assert_allclose(kid_shares(predicted, real), expected, atol=1e-8)


@given(st.integers(0, 99), st.integers(2, 12), st.integers(2, 8))
def test_fid_is_the_definition_with_more_or_fewer_examples_than_features(seed, count, width):
    predicted, real = features(seed, count, width)
    first, second = np.cov(predicted.T), np.cov(real.T)
    roots = np.sqrt(np.linalg.eigvals(first @ second).astype(complex)).real.sum()
    expected = np.square(predicted.mean(0) - real.mean(0)).sum() + np.trace(first + second) - 2 * roots
    assert fid(predicted, real).value == pytest.approx(expected, abs=1e-5)
    assert fid(real, real).value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("distance", [kid, fid])
def test_an_interval_covers_the_mean_of_other_splits_about_19_times_in_20(distance):
    values, intervals = zip(*(distance(*features(seed, 40, 6)) for seed in range(200)), strict=True)
    assert 0.9 <= np.mean([low <= np.mean(values) <= high for low, high in intervals]) <= 0.99


@pytest.mark.parametrize("distance", [kid, fid])
def test_tiny_splits_have_a_value_and_no_interval_and_a_broken_prediction_has_neither(distance):
    for count in (1, 2):
        value, interval = distance(*features(0, count, 5))
        assert np.isfinite(value) and interval is None
    predicted, real = features(0, 5, 3)
    predicted[2] = np.nan
    value, interval = distance(predicted, real)
    assert np.isnan(value) and interval is None


def test_kid_never_holds_the_whole_kernel(monkeypatch):
    monkeypatch.setattr(feature_distances, "KERNEL_VALUES", 2**14)
    rows = features(0, 1000, 4)
    tracemalloc.start()
    kid(*rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 1000 * 8 / 4
