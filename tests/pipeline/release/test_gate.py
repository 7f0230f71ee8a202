"""The gate's rules, on figures that no model had to earn."""

import numpy as np
import pytest

from configs.errors import InputError
from configs.schema import Gate
from pipeline.artifacts.evaluations import Evaluation, Slice
from pipeline.release import gate
from pipeline.statistics import differences
from pipeline.statistics.differences import Difference
from pipeline.tasks.image_to_image import ImageOutput

INSPECTION = {"mismatches": [], "signatures": ["serving_default"], "higher_is_better": True, "lacks_val": False}
SITES = [
    Slice(by="site", value=name, examples=50, metrics={"accuracy": value})
    for name, value in (("north", 0.7), ("south", 0.9))
]


def judged(rules, figures, *, comparison=None, higher_is_better=True, p_value=None, missed=(), **settings):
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
        p_value=p_value,
        missed_classes=dict(missed),
        higher_is_better={"l1": False},
        deciding_metric=ImageOutput(None, {}).deciding_metric(next(iter(figures)), metrics, baseline),
    )
    found = {"ranking_metric": next(iter(figures)), "higher_is_better": higher_is_better, "comparison": comparison}
    checks = gate.judge(Gate(**settings), evaluation, INSPECTION | found)
    return [check for check in checks if check.rule in rules.split()]


def states(checks):
    return ["fails" if not check.passed else "warns" if check.is_warning else "passes" for check in checks]


GOOD = {"accuracy": (0.8, (0.71, 0.87), 0.5)}


@pytest.mark.parametrize(
    ("figures", "p_value", "passes"),
    [
        (GOOD, 0.001, True),
        ({"accuracy": (0.5, (0.4, 0.6), 0.5)}, 0.001, False),
        ({"accuracy": (0.55, (0.45, 0.64), 0.5), "balanced_accuracy": (0.7, (0.6, 0.8), 0.5)}, 0.2, False),
        ({"accuracy": (1, (0.34, 1), 0.5)}, 0.5, False),
        ({"accuracy": (0.98, (0.93, 1), 0.95)}, 0.001, True),  # It finds a rare class.
        ({"miou": (0.3, (0.25, 0.35), 0.28)}, 0.2, False),
        ({"swd": (0.1, (0.09, 0.11), 0.2)}, 0.2, False),  # Its textures are right, and unrelated to the input.
        ({"l1": (0.3, (0.29, 0.31), 0.2)}, 0.001, False),
        ({"l1": (0.1, (0.09, 0.11), 0.2)}, None, True),
        ({"l1": (0.19, (0.15, 0.23), 0.2)}, None, False),
        ({"kid": (-4.4, (-4.9, -3.9), -5.4), "l1": (0.024, (0.022, 0.027), 0.037)}, 0, True),
        ({"kid": (-4.4, (-4.9, -3.9), -5.4), "l1": (0.04, (0.038, 0.042), 0.037)}, 0, False),
        ({"kid": (9, (8, 10), -5.4), "l1": (0.024, (0.022, 0.027), 0.037)}, 0, False),
        ({"own": (7, None, None), "l1": (0.3, (0.29, 0.31), 0.2)}, 0, False),
    ],
)
def test_a_model_must_beat_its_baseline_by_more_than_luck(figures, p_value, passes):
    given = {"higher_is_better": next(iter(figures)) not in ("l1", "swd", "kid"), "p_value": p_value}
    checks = [*judged("baseline", figures, **given), *judged("baseline", figures, **given, beat_baseline=False)]
    assert states(checks) == (["passes", "passes"] if passes else ["fails", "warns"])
    assert ("--set=gate.beat_baseline=false" in checks[0].text) != passes


def test_a_class_that_is_never_found_refuses_unless_it_is_small_or_the_served_model_misses_it_too():
    (check,) = judged("classes", GOOD, missed={"crack": 10, "dent": 9})
    assert not check.passed and "never finds crack (10 examples)." in check.text
    for misses, expected in ((["crack"], "warns"), (["dent"], "fails")):
        found = comparison() | {"served_misses": misses}
        assert states(judged("classes", GOOD, missed={"crack": 10}, comparison=found)) == [expected]


def test_a_rule_that_cannot_be_applied_says_so():
    assert states(judged("baseline", {"own": (7, None, None)})) == ["warns"]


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
        "is_fair": True,
        "significant": {"accuracy": True},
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


@pytest.mark.parametrize(
    ("examples", "served", "lost", "gained", "settings", "expected"),
    [
        (40, 38, 1, 0, {}, "warns"),
        (40, 38, 8, 0, {}, "fails"),
        (10_000, 9500, 380, 200, {}, "fails"),  # 1.9%, which five pushes would make 9%.
        (10_000, 9500, 380, 200, {"tolerance": 0.02}, "passes"),
        (10_000, 9500, 210, 200, {}, "passes"),
    ],
)
def test_a_loss_refuses_if_it_is_statistically_significant(examples, served, lost, gained, settings, expected):
    rows = np.arange(examples)
    old, new = rows < served, (rows >= lost) & (rows < served + gained)
    found = differences.between("accuracy", True, *map(differences.Series.mean_of, (old, new)), rows)
    figures = {"served": {"accuracy": old.mean()}, "candidate": {"accuracy": new.mean()}}
    measured = comparison() | figures | {"significant": {"accuracy": found.is_beyond_noise}}
    assert states(judged("comparison", GOOD, comparison=measured, **settings)) == [expected]


def test_a_metric_with_no_test_may_lose_two_percent():
    for value, expected in ((0.69, "passes"), (0.68, "fails")):
        found = comparison() | {"candidate": {"accuracy": value}, "significant": {}}
        assert states(judged("comparison", GOOD, comparison=found)) == [expected]


def test_with_too_few_examples_that_are_new_to_both_the_baseline_decides():
    leaky = comparison(95) | {"served": {"accuracy": 1.0}, "is_fair": False}
    (check,) = judged("seen comparison noise", GOOD, comparison=leaky)
    assert check.passed and check.is_warning and "the baseline decides" in check.text
    assert "compared on the other 100" in judged("seen", GOOD, comparison=comparison(20))[0].text
    assert "not known" in judged("seen", GOOD, comparison=comparison(None))[0].text
