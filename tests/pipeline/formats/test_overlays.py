"""A mask over its image, and its legend."""

import numpy as np
import pytest

from pipeline.formats import masks, overlays

COLOURS = ((200, 0, 0), (0, 200, 0), (0, 0, 200))
NUMBERS = np.array([[2, 2], [0, masks.IGNORED]])


@pytest.mark.parametrize(
    "picture",
    [np.full((4, 6, 3), 100, np.uint8), np.full((4, 6, 1), 25700, np.uint16), np.full((4, 6, 1), 100 / 255)],
)
def test_classes_tint_the_picture_and_ignored_pixels_stay_bare(picture):
    drawn = overlays.overlay(picture, NUMBERS, COLOURS)
    assert drawn[::3, ::5].tolist() == [[[40, 40, 160], [40, 40, 160]], [[160, 40, 40], [100, 100, 100]]]
    assert list(map(tuple, drawn[1:3, 0].tolist())) == [COLOURS[2], COLOURS[0]]  # Outlines have the legend's colours.


def test_the_first_colours_are_far_apart():
    colours = masks.palette()[:16].astype(int)
    assert np.sort(np.abs(colours[:, None] - colours).max(axis=2))[:, 1].min() > 50


def draw(picture, numbers, classes, colours=None):
    return overlays.with_legend(overlays.overlay(picture, numbers, colours), overlays.legend(numbers, classes, colours))


def test_the_legend_lists_what_is_there_with_the_largest_first():
    assert overlays.legend(NUMBERS, ("road", "car"), COLOURS) == [
        (2, "2", "#0000c8", 0.5),
        (0, "road", "#c80000", 0.25),
    ]


@pytest.mark.parametrize("width", [6, 300, 1501])
def test_the_legend_lies_below_the_picture_and_shows_only_its_colours(width):
    picture = np.full((4, width, 3), 100, np.uint8)
    drawn = draw(picture, NUMBERS, ("road " * 99, "car", "grün\n"), COLOURS)
    np.testing.assert_array_equal(drawn[:4, :width], overlays.overlay(picture, NUMBERS, COLOURS))
    assert [bool((drawn[4:] == colour).all(axis=2).any()) for colour in COLOURS] == [True, False, True]


def test_a_legend_of_many_classes_is_cut_short():
    numbers = np.arange(250).reshape(10, 25)
    assert len(draw(np.zeros((10, 400, 1), np.uint8), numbers, ())) < 100
