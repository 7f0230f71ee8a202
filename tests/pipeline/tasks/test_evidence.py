"""The gate's test against chance: how often noise passes it, and that a real model does."""

import numpy as np
import pytest

from configs.sections.data import Data
from pipeline import tasks
from pipeline.release.gate import SIGNIFICANCE
from pipeline.statistics import intervals, randomization
from tests.support.schemas import schema_for
from trainer.evaluating.scores import Scores

LIMIT = SIGNIFICANCE / 2  # The least correction that an evaluation makes.


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(randomization, "DRAWS", 1000)


def scored(kind, batch, groups=None, truth="", classes="ab"):
    """The p-value and the missed classes."""
    schema = schema_for(Data(kind=kind, size=8), classes if kind != "pairs" else (), truth=truth)
    name, output = {
        "classes": ("probabilities", "numbers"),
        "masks": ("output", "mask"),
        "pairs": ("output", "picture"),
    }[kind]
    task = tasks.find(schema, {name: schema.output(output, batch[name].shape[1:])})
    scores = Scores(len(batch[name]), {}, {}, [], task.keep(batch), task.sketch(batch), None, [], {}, groups)
    return scores.p_value(task), task.missed_classes(scores.kept)


def one_label(random, count, is_learned, share=0.5, repeats=1):
    labels = (np.arange(count) < share * count).astype(int)
    predicted = labels if is_learned else (random.random(count) < share).astype(int)
    batch = {"label": labels.repeat(repeats), "probabilities": np.eye(2)[predicted.repeat(repeats)]}
    return scored("classes", batch, np.arange(count).repeat(repeats))


def rare_label(random, count, is_learned):
    return one_label(random, 2 * count, is_learned, share=0.1)


def by_patient(random, count, is_learned):
    return one_label(random, count, is_learned, repeats=5)


def several_labels(random, count, is_learned):
    labels = random.random((count, 4)) < 0.3
    batch = {"labels": labels, "probabilities": random.random(labels.shape) / 2 + is_learned * labels / 2}
    return scored("classes", batch, truth="labels", classes="abcd")


def masks(random, count, is_learned):
    truth, noise = ((random.random((count, 8, 8, 1)) < np.linspace(0, 0.3, 8)[:, None]).astype(int) for _ in range(2))
    return scored("masks", {"mask": truth, "output": truth if is_learned else noise})


def pairs(random, count, is_learned):
    """The model that has learned nothing passes its input on, and that is close to the target."""
    target, noise, own = random.random((3, count, 8, 8, 3))
    output = target + (0.3 if is_learned else 1) * noise / 4 + own / 50
    return scored("pairs", {"input": target + noise / 4, "target": target, "output": output})


@pytest.mark.parametrize("task", [one_label, rare_label, by_patient, several_labels, masks, pairs])
def test_of_200_models_of_noise_at_most_5_percent_pass_and_a_real_one_does(task):
    found = [task(np.random.default_rng(seed), 4 + seed % 30, False)[0] for seed in range(200)]
    assert np.mean(np.less_equal(found, LIMIT)) <= 0.05
    assert task(np.random.default_rng(0), 12, True)[0] < LIMIT / 5


def test_a_rare_class_among_very_many_examples_is_not_sampled_away():
    labels = np.isin(np.arange(50_000), (7, 11_111, 33_333))[:, None]
    assert randomization.p_value(labels, labels) == 0


def test_a_mask_class_with_a_few_stray_hits_is_not_found():
    truth = np.zeros((12, 8, 8, 1), int)
    truth[:, :2] = 1
    stray = np.zeros_like(truth)
    stray[0, 0, 0] = 1
    for output, expected in ((stray, {"crack": 12}), (truth, {})):
        assert scored("masks", {"mask": truth, "output": output}, classes=("good", "crack", "absent"))[1] == expected


@pytest.mark.parametrize("is_share", [True, False])
def test_intervals_by_group_hold_the_truth_where_those_by_image_do_not(is_share):
    groups, held = np.arange(13).repeat(8), []
    for seed in range(200):
        random = np.random.default_rng(seed)
        values = random.normal(size=13)[groups] + random.normal(size=len(groups)) / 3
        values, truth = (values > 0, 0.5) if is_share else (values, 0)
        drawn = intervals.resampled(lambda rows, own=values: {"": own[rows].mean()}, len(groups), 50, groups)[""]
        found = intervals.of_mean(values), intervals.of_mean(values, groups), drawn
        held.append([low <= truth <= high for low, high in found])
    by_image, by_group, resampled = np.mean(held, axis=0)
    assert by_image < 0.7 and min(by_group, resampled) > 0.91
