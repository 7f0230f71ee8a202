import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.tasks.classification.metrics import average_precisions, best_threshold

# Few distinct scores, so that ties are common.
ROWS = st.lists(st.tuples(st.booleans(), st.integers(1, 9).map(lambda n: n / 10)), min_size=1, max_size=30)
WITH_A_POSITIVE = ROWS.filter(lambda rows: any(truth for truth, _ in rows))


def columns(rows):
    return map(np.array, zip(*rows, strict=True))


def average_precision(truth, scores):
    """Beside another label, which must not disturb it."""
    return average_precisions(np.stack([~truth, truth], axis=1), np.stack([1 - scores, scores], axis=1))[1]


def f1(truth, chosen):
    return 2 * (truth & chosen).sum() / (truth.sum() + chosen.sum())


@given(WITH_A_POSITIVE)
def test_average_precision_is_the_mean_precision_at_each_positive(rows):
    truth, scores = columns(rows)
    expected = np.mean([truth[scores >= score].mean() for score in scores[truth]])
    assert average_precision(truth, scores) == pytest.approx(expected)


@given(WITH_A_POSITIVE)
def test_no_threshold_has_a_better_f1_than_the_chosen_one_and_no_score_lies_on_it(rows):
    truth, scores = columns(rows)
    threshold = best_threshold(truth, scores)
    assert f1(truth, scores >= threshold) == pytest.approx(max(f1(truth, scores >= score) for score in scores))
    assert np.abs(scores - threshold).min() > 0.02


def test_a_label_that_val_lacks_or_separates_at_a_half_keeps_a_half():
    scores = np.array([0.1, 0.2, 0.9])
    assert best_threshold(scores > 1, scores) == best_threshold(scores > 0.5, scores) == 0.5
    assert np.isnan(average_precision(scores > 1, scores))
