import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.tasks.classification import choices

scores = st.lists(st.floats(0.001, 1), min_size=1, max_size=300).map(np.array)


@given(scores, st.floats(0.5, 0.999))
def test_a_recall_threshold_keeps_the_rate_on_what_chose_it(own, recall):
    assert np.mean(own >= choices.recall_threshold(own, np.arange(len(own)), recall)) >= recall


@pytest.mark.parametrize(("groups", "size"), [(60, 1), (200, 1), (40, 6)])
def test_and_on_new_examples(groups, size):
    generator, members = np.random.RandomState(0), np.arange(groups).repeat(size)
    missed = [choices.recall_threshold(generator.uniform(size=groups)[members], members, 0.9) for _ in range(300)]
    assert 0.06 < np.mean(missed) <= 0.1


@given(scores, st.floats(0.5, 0.999))
def test_the_answers_that_are_sure_enough_are_precise_enough(confidence, precision):
    is_right = np.random.RandomState(0).uniform(size=len(confidence)) < confidence
    answered = is_right[
        confidence >= choices.least_confidence(confidence, is_right, np.arange(len(is_right)), precision)
    ]
    assert answered.mean() >= precision if len(answered) else not is_right[confidence == confidence.max()].all()


def test_the_informative_head_is_chosen_whatever_its_scale():
    generator, truth = np.random.RandomState(0), np.eye(3, dtype=bool)[np.arange(300) % 3]
    logits = generator.normal(size=(300, 3, 3)) * [[3], [0.2], [1]] + truth[:, None] * [[0], [0.8], [1]]
    assert choices.best_mix(logits, truth, np.ones(3), False).tolist() == [0, 1, 0]
