"""IoU, Dice and pixel accuracy, against their definitions on sets of pixels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.tasks.segmentation import metrics as overlap

CLASSES = ("a", "b", "c", "never")
PIXELS = st.lists(st.tuples(st.sampled_from([0, 1, 2, 255]), st.integers(0, 2)), min_size=1, max_size=12)


def tallies(pixels):
    return overlap.tallies(*np.array(pixels).T[:, None], np.arange(len(CLASSES)))[0]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(PIXELS, min_size=1, max_size=4))
def test_the_examples_tallies_add_up_to_the_scores_of_all_their_pixels(examples):
    counted = [pixel for pixels in examples for pixel in pixels if pixel[0] != 255]
    ious, dices, recalls = {}, {}, {}
    for number, name in enumerate(CLASSES):
        true, guessed = ({place for place, pixel in enumerate(counted) if pixel[side] == number} for side in (0, 1))
        if true | guessed:
            ious[f"iou/{name}"] = len(true & guessed) / len(true | guessed)
            dices[f"dice/{name}"] = 2 * len(true & guessed) / (len(true) + len(guessed))
        if true:
            recalls[f"pixel_accuracy/{name}"] = len(true & guessed) / len(true)
    expected = ious | dices | recalls
    if counted:
        expected |= {"miou": np.mean([*ious.values()]), "dice": np.mean([*dices.values()])}
        expected["pixel_accuracy"] = np.mean([truth == guess for truth, guess in counted])
    found = overlap.scores(sum(map(tallies, examples)), CLASSES)
    assert {name: float(value) for name, value in found.items() if not np.isnan(value)} == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_each_example_is_scored_by_itself_and_one_that_is_all_ignored_is_undefined():
    found = overlap.scores(np.stack([tallies([(0, 0), (1, 0)]), tallies([(255, 1)])]))
    np.testing.assert_array_equal(found["miou"], [0.25, np.nan])
