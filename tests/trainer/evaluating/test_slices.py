"""Slices and a classifier's tables, from made-up predictions."""

from types import SimpleNamespace

import numpy as np
import pytest

from configs.loader import build_config, read_tree
from pipeline.artifacts.evaluations import Slice
from pipeline.dataset import Schema
from trainer.evaluating import answers, descriptions, slices
from trainer.evaluating.scores import stored_intervals, tally
from trainer.metrics.class_measures import OneLabel, SeveralLabels

CLASSES = ("a", "b", "c")


def scored(measure, field, truth, probabilities, **more):
    schema = Schema("classes", {"image": (1, 1, 1)}, classes=CLASSES, kinds={"image": "picture", field: field})
    model = SimpleNamespace(config=build_config(read_tree("images")), schema=schema, measures=lambda: [measure])
    whole = {field: truth, "probabilities": probabilities, **more}
    batches = [{name: rows[first : first + 5] for name, rows in whole.items()} for first in range(0, len(truth), 5)]
    return tally(model, lambda _: iter(batches), "val", len(truth), summarizes=False)[0]


def test_no_interval_claims_certainty_when_all_of_24_are_right():
    labels = np.arange(24) % 3
    flags = np.eye(3)[labels]
    for scores in (
        scored(OneLabel(CLASSES), "label", labels, flags, **{"metrics/accuracy": np.ones(24)}),
        scored(SeveralLabels(CLASSES), "labels", flags, flags, chosen=flags > 0),
    ):
        found = stored_intervals(scores.intervals_of(np.arange(24)), scores.metrics)
        assert found.keys() == scores.metrics.keys()
        assert all(low < 0.87 and high == 1 for low, high in found.values())


def test_precision_recall_confusion_and_calibration_by_hand():
    probabilities = np.array([[0.95, 0.05, 0]] * 4 + [[0.35, 0.65, 0]] * 2)
    found = scored(OneLabel(CLASSES), "label", np.array([0, 0, 1, 2, 1, 2]), probabilities).answers
    assert [
        (score.metrics["precision"], score.metrics["recall"]) for score in answers.class_scores(found, CLASSES)
    ] == [
        (0.5, 1),
        (0.5, 0.5),
        (None, 0),
    ]
    assert [(pair.truth, pair.prediction) for pair in answers.confused_pairs(found, CLASSES)] == [
        *zip("bcc", "aab", strict=True)
    ]
    assert answers.calibration(found).error == pytest.approx((4 * 0.45 + 2 * 0.15) / 6)
    assert answers.mistakes(found)[0].tolist() == [2, 3, 5]


def test_with_several_labels_a_class_is_scored_by_its_own_average_precision():
    truth = np.eye(3)[np.arange(30) % 3]
    probabilities = truth[:, [0, 1, 1]] * 0.8 + 0.1  # It takes b for c.
    scores = scored(SeveralLabels(CLASSES), "labels", truth, probabilities, chosen=probabilities > 0.5)
    groups = {("class", name): np.flatnonzero(column) for name, column in zip(CLASSES, truth.T, strict=True)}
    found = slices.score(scores, groups | {("site", "x"): np.arange(15)}, scores.intervals_of(np.arange(30)))
    metric = "mean_average_precision"
    assert [part.metrics[metric] for part in found] == pytest.approx([1, 1, 1 / 3, 7 / 9])
    assert all(metric in part.intervals for part in found)
    assert slices.worst(found, metric, 1, scores.metrics[metric]).name == "class=c"
    assert answers.cells(scores.answers, 1, CLASSES) == {"truth": '["b"]', "prediction": '["b", "c"]'}


def test_one_bad_example_is_not_the_worst_slice_and_equal_slices_have_none():
    parts = [Slice(by="s", value=str(n), examples=n, metrics={"l1": v}) for n, v in ((1, 0.9), (20, 0.5), (30, 0.1))]
    assert slices.worst(parts, "l1", -1, 0.3).examples == 20
    assert slices.worst(parts, "l1", 1, 0.3).examples == 30
    assert slices.worst(parts[1:2], "l1", -1, 0.5) is None


def test_columns_and_sizes_are_cut_into_few_slices():
    assert descriptions.name_cells(["1", "2", "", "1"]) == ["1", "2", "(blank)", "1"]
    assert set(descriptions.name_cells([str(n) for n in range(100)])) == {"0 to 24", "25 to 49", "50 to 74", "75 to 99"}
    assert descriptions.name_cells([f"note {n}" for n in range(100)]) == []
    assert descriptions.name_cells([f"site {n % 60}" for n in range(110)]).count("(others)") == 10
    assert descriptions.name_sizes(np.array([[320, 240], [64, 64]])) == ["320x240", "64x64"]
    sizes = np.array([[500, side] for side in range(120, 140)])
    assert descriptions.name_sizes(sizes) == ["64 to 127 px"] * 8 + ["128 to 255 px"] * 12
