"""The gate's rules, on figures that no model had to earn."""

import numpy as np
import pytest

from configs.errors import InputError
from configs.schema import Gate
from pipeline.artifacts.evaluations import Evaluation, Slice
from pipeline.artifacts.outcomes import Difference
from pipeline.release import gate
from trainer.metrics import classification

INSPECTION = {"mismatches": [], "signatures": ["serving_default"], "higher_is_better": True}
SITES = [
    Slice(by="site", value=name, examples=50, metrics={"accuracy": value})
    for name, value in (("north", 0.7), ("south", 0.9))
]


def judged(rules, figures, *, comparison=None, higher_is_better=True, **settings):
    """`figures` are each metric's value, interval and baseline, the ranking one first."""
    metrics, intervals, baseline = ({n: own[i] for n, own in figures.items() if own[i] is not None} for i in range(3))
    evaluation = Evaluation(
        step=1,
        split="val",
        examples=100,
        metrics=metrics,
        intervals=intervals,
        baseline=baseline,
        slices=SITES,
        higher_is_better={"l1": False},
    )
    found = {"ranking_metric": next(iter(figures)), "higher_is_better": higher_is_better, "comparison": comparison}
    checks = gate.judge(Gate(**settings), evaluation, INSPECTION | found)
    return [check for check in checks if check.rule in rules.split()]


def states(checks):
    return ["fails" if not check.passed else "warns" if check.is_warning else "passes" for check in checks]


GOOD = {"accuracy": (0.8, (0.71, 0.87), 0.5)}


@pytest.mark.parametrize(
    ("figures", "higher_is_better", "strict", "released"),
    [
        (GOOD, True, "passes", "passes"),
        ({"accuracy": (0, (0, 0.04), 0.5)}, True, "fails", "warns"),
        ({"accuracy": (0.5, (0.4, 0.6), 0.5)}, True, "fails", "warns"),
        ({"accuracy": (0.55, (0.45, 0.64), 0.5)}, True, "fails", "warns"),  # As shuffled labels can give.
        ({"accuracy": (1, (0.34, 1), 0.5)}, True, "warns", "warns"),
        ({"accuracy": (0.98, (0.93, 1), 0.95), "balanced_accuracy": (0.8, (0.6, 0.9), 0.5)}, True, "passes", "passes"),
        ({"accuracy": (0.9, (0.8, 0.94), 0.95), "balanced_accuracy": (0.8, (0.6, 0.9), 0.5)}, True, "fails", "warns"),
        ({"l1": (0.1, (0.09, 0.11), 0.2)}, False, "passes", "passes"),
        ({"l1": (0.19, (0.15, 0.23), 0.2)}, False, "warns", "warns"),
        ({"l1": (0.3, (0.29, 0.31), 0.2)}, False, "fails", "warns"),
        ({"kid": (-4.4, (-4.9, -3.9), -5.4), "l1": (0.024, (0.022, 0.027), 0.037)}, False, "passes", "passes"),
        ({"kid": (-4.4, (-4.9, -3.9), -5.4), "l1": (0.04, (0.038, 0.042), 0.037)}, False, "fails", "warns"),
        ({"kid": (9, (8, 10), -5.4), "l1": (0.024, (0.022, 0.027), 0.037)}, False, "fails", "warns"),
        ({"own": (7, None, None), "l1": (0.3, (0.29, 0.31), 0.2)}, True, "fails", "warns"),
    ],
)
def test_a_model_must_beat_its_baseline_and_a_released_preset_only_warns(figures, higher_is_better, strict, released):
    (check,) = judged("baseline", figures, higher_is_better=higher_is_better, beat_baseline=True)
    assert states([check, *judged("baseline", figures, higher_is_better=higher_is_better)]) == [strict, released]
    assert ("gate.beat_baseline=false" in check.text) == (strict == "fails")


def test_a_rule_that_cannot_be_applied_says_so():
    assert states(judged("baseline", {"own": (7, None, None)}, beat_baseline=True)) == ["warns"]


def test_a_threshold_can_be_set_on_one_slice_or_on_each():
    for key in ("accuracy/site/north", "accuracy/site=north"):
        (check,) = judged("slice", GOOD, at_least={key: 0.75})
        assert not check.passed
        assert "0.70 on the 50 examples of site=north" in check.text
    assert states(judged("slice", GOOD, at_least={"accuracy/site/*": 0.75})) == ["fails", "passes"]
    with pytest.raises(InputError, match=r"no such slice\. Did you mean accuracy/site/north"):
        judged("slice", GOOD, at_least={"accuracy/site/nord": 0.75})


def test_rounding_never_makes_a_refusal_look_wrong():
    (check,) = judged("threshold", {"accuracy": (0.8996, (0.8, 0.95), 0.5)}, at_least={"accuracy": 0.9})
    assert check.text.startswith("accuracy is 0.8996 (0.80 to 0.95), and must be at least 0.9")


def comparison(seen=0, **differences):
    differences = {"all": (0.7, 0.8, True)} | differences
    return {
        "served": {"accuracy": 0.7},
        "candidate": {"accuracy": 0.8},
        "examples": 100,
        "seen": seen,
        "shared_classes": 3,
        "differences": {
            name: Difference("accuracy", True, 80, old, new, 1, 2, is_beyond_noise)._asdict()
            for name, (old, new, is_beyond_noise) in differences.items()
        },
    }


@pytest.mark.parametrize(
    ("among", "answered", "expected"),
    [
        ((0.95, 0.8, True), (0.95, 0.8, True), ["fails"]),
        ((0.95, 0.95, False), (0.95, 0.95, False), ["passes"]),
        ((0.95, 0.95, False), (0.95, 0.92, False), ["passes", "warns"]),
        ((0.95, 0.95, False), (0.95, 0.75, True), ["passes", "fails"]),  # The new class swallowed an old one.
    ],
)
def test_a_new_class_hides_no_regression(among, answered, expected):
    found = comparison(shared=among, shared_as_answered=answered)
    assert states(judged("comparison shared_classes", GOOD, comparison=found)) == ["passes", *expected]


def test_examples_that_the_served_model_learned_are_counted_and_left_out():
    assert judged("seen", GOOD, comparison=comparison()) == []
    (check,) = judged("seen", GOOD, comparison=comparison(20, unseen=(0.6, 0.8, True)))
    assert check.is_warning
    assert "trained on 20 of the 100" in check.text
    assert "0.60 to 0.80 on 80 examples" in check.text
    assert "not known" in judged("seen", GOOD, comparison=comparison(None))[0].text


@pytest.mark.parametrize(("positives", "examples"), [(1, 5), (3, 40), (20, 300)])
def test_what_a_random_order_gets_in_average_precision(positives, examples):
    scores = np.random.default_rng(0).random((examples, 3000))
    truth = np.broadcast_to(np.arange(examples)[:, None] < positives, scores.shape)
    found = classification.average_precisions(truth, scores).mean()
    assert gate.chance_precision(positives, examples) == pytest.approx(found, rel=0.03)
