"""Slices and a classifier's tables, from made-up predictions."""

from types import SimpleNamespace

import numpy as np
import pytest

from configs.loader import build_config, read_tree
from configs.schema import Data
from pipeline import tasks
from pipeline.artifacts.evaluations import Slice
from pipeline.fields import Numbers
from pipeline.tasks.classification.metrics import OneLabel, SeveralLabels
from tests.support.schemas import schema_for
from trainer.evaluating import descriptions, slices
from trainer.evaluating.scores import stored_intervals, tally

CLASSES = ("a", "b", "c")


def task_of(field):
    return tasks.find(schema_for(Data(kind="classes"), CLASSES, truth=field), {"probabilities": Numbers((3,))})


def scored(measure, field, truth, probabilities, **more):
    config = build_config(read_tree("images"))
    task, model = task_of(field), SimpleNamespace(measures=lambda: [measure])
    built = SimpleNamespace(config=config, schema=task.schema, model=model, task=task)
    whole = {"image": truth, field: truth, "probabilities": probabilities, **more}
    batches = [{name: rows[first : first + 5] for name, rows in whole.items()} for first in range(0, len(truth), 5)]
    return tally(built, lambda _: iter(batches), "val", len(truth), summarizes=False, wants_intervals=True)[0]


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
    kept = scored(OneLabel(CLASSES), "label", np.array([0, 0, 1, 2, 1, 2]), probabilities).kept
    found = task_of("label").findings(kept, None, build_config(read_tree("images")))
    assert [tuple(score.metrics.values()) for score in found["classes"]] == [(0.5, 1), (0.5, 0.5), (None, 0)]
    assert [(pair.truth, pair.prediction) for pair in found["confused"]] == [*zip("bcc", "aab", strict=True)]
    assert found["calibration"].error == pytest.approx((4 * 0.45 + 2 * 0.15) / 6)
    assert np.flatnonzero(task_of("label").mistakes(kept)[0]).tolist() == [2, 3, 5]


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
    assert task_of("labels").cells(scores.kept, 1) == {"truth": '["b"]', "prediction": '["b", "c"]'}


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
