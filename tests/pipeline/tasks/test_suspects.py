import numpy as np
import pytest
from scipy import special

from pipeline import tasks
from pipeline.fields import Features, Label, Labels
from pipeline.schema import Schema
from pipeline.tasks.classification.temperature import SigmoidTemperatureSearch, TemperatureSearch


def doubted(logits, truth, is_several=False, groups=None):
    fields = {"features": Features((1,)), **({"labels": Labels()} if is_several else {"label": Label()})}
    task = tasks.find(Schema("classes", fields, classes=tuple("abcd"[: truth.shape[1]])))
    kept = {"truth": truth, "probabilities": special.expit(logits) if is_several else special.softmax(logits, axis=1)}
    return {own.row: own for own in task.suspects(kept, np.arange(len(truth)) if groups is None else groups)}


def drawn(count, spread, is_several=False):
    """Logits, and labels that are as likely as those say."""
    generator = np.random.RandomState(0)
    logits = spread * generator.normal(size=(count, 4))
    noisy = logits + (generator.logistic if is_several else generator.gumbel)(size=logits.shape)
    return logits, noisy > 0 if is_several else noisy == noisy.max(axis=1, keepdims=True)


@pytest.mark.parametrize("is_several", [False, True])
def test_a_score_is_the_share_of_such_labels_that_are_wrong_however_sure_the_model_sounds(is_several):
    logits, truth = drawn(4000, 6, is_several)
    planted, labels = np.arange(0, 4000, 20), truth.copy()
    if is_several:
        labels[planted, planted // 20 % 4] ^= True
    else:
        labels[planted] = np.eye(4, dtype=bool)[(truth[planted].argmax(axis=1) + 1 + planted // 20 % 3) % 4]
    found = doubted(1.5 * logits, labels, is_several)
    assert np.isin(list(found), planted).mean() == pytest.approx(np.mean([s.score for s in found.values()]), abs=0.08)
    assert np.isin(planted, list(found)).mean() > 0.6


def test_a_model_that_is_often_wrong_accuses_nothing_with_confidence():
    logits, truth = drawn(300, 1)
    assert max((own.score for own in doubted(4 * logits, truth).values()), default=0) < 0.5


def test_a_group_is_judged_as_one():
    truth = np.eye(2, dtype=bool)[np.arange(600) // 6 % 2]
    logits = 5.0 * truth
    logits[:6] = logits[:6, ::-1]  # All six photos of one part look like the other class,
    logits[60] = logits[60, ::-1]  # and one photo of another part does.
    found = doubted(logits, truth, groups=np.arange(600) // 6)
    assert [*found] == [*range(6)] and {(own.label, own.suggested, own.score > 0.5) for own in found.values()} == {
        ("a", "b", True)
    }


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
