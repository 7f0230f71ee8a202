import numpy as np
import pytest

from pipeline import tasks
from pipeline.fields import Features, Label, Labels
from pipeline.schema import Schema
from pipeline.tasks.classification.suspects import Ridge
from pipeline.tasks.classification.temperature import SigmoidTemperatureSearch, TemperatureSearch


def clusters(counts, width=40):
    generator, labels = np.random.RandomState(0), np.repeat(np.arange(len(counts)), counts)
    features = generator.normal(size=(len(counts), width))[labels] + generator.normal(size=(len(labels), width))
    return features, np.eye(len(counts), dtype=bool)[labels]


def doubted(features, truth, is_several=False):
    fields = {"features": Features(features.shape[1:]), **({"labels": Labels()} if is_several else {"label": Label()})}
    task = tasks.find(Schema("classes", fields, classes=tuple("abcd"[: truth.shape[1]])))
    batch = {"features": features, "labels": truth, "label": truth.argmax(axis=1)}
    parts = [{name: column[rows] for name, column in batch.items()} for rows in (slice(7), slice(7, None))]
    found = sorted(task.suspects(lambda _: parts, ["train"]), reverse=True)
    return {own.row: np.array([name in own.suggested for name in task.schema.classes]) for own in found}


def test_an_example_is_scored_as_by_a_fit_without_it():
    features, truth = clusters((12, 6, 3))
    ridge = Ridge(lambda: [(features, truth)])
    inputs, weights = np.c_[features, np.ones(21)], ridge._weights(truth)
    for row, scores in enumerate(ridge._scores(features, truth, 5)):
        weighted = inputs.T * weights * (np.arange(21) != row)
        fitted = np.linalg.solve(weighted @ inputs + np.diag([5] * 40 + [0]), weighted @ truth)
        assert scores == pytest.approx(inputs[row] @ fitted)


@pytest.mark.parametrize(("counts", "width"), [((100,) * 4, 40), ((200, 150, 40, 10), 40), ((25,) * 4, 300)])
@pytest.mark.parametrize("is_several", [False, True])
def test_swapped_labels_come_first_even_with_more_features_than_examples(counts, width, is_several):
    features, truth = clusters(counts, width)
    swapped, labels = np.arange(3, len(truth), 20), truth.copy()
    labels[swapped] = np.roll(truth[swapped], 1, axis=1)
    found = doubted(features, labels, is_several)
    assert set(swapped) <= set([*found][: len(truth) // 10])
    assert np.mean([(found[row] == truth[row]).all() for row in swapped]) >= 0.8
    assert len(doubted(features, truth, is_several)) <= len(truth) // 50


@pytest.mark.parametrize("is_several", [False, True])
def test_features_that_are_all_alike_and_a_class_of_one_give_probabilities(is_several):
    features, truth = np.ones((4, 3)), np.eye(3, dtype=bool)[[0, 0, 0, 1]]
    assert 3 in doubted(features, truth, is_several)


@pytest.mark.parametrize("is_several", [False, True])
def test_the_temperature_undoes_overconfidence(is_several):
    generator = np.random.RandomState(0)
    logits = 2 * generator.normal(size=(2000, 4))
    noisy = logits + (generator.logistic if is_several else generator.gumbel)(size=logits.shape)
    search = SigmoidTemperatureSearch() if is_several else TemperatureSearch()
    search.add(3 * logits, noisy > 0 if is_several else noisy == noisy.max(axis=1, keepdims=True))
    assert search.best()[0] == pytest.approx(3, rel=0.1)


def test_a_small_split_with_no_mistake_does_not_ask_for_certainty():
    truth = np.eye(2, dtype=bool)[np.arange(24) % 2]
    search = TemperatureSearch()
    search.add(truth * 9.0, truth)
    assert 1 / (1 + np.exp(-9 / search.best()[0])) == pytest.approx(25 / 26, abs=0.01)
