"""Sorts one image's errors at the threshold by their kind, and finds the true boxes that look wrong."""

from collections.abc import Iterator

import numpy as np

from pipeline.formats import boxes

KINDS = ("found", "missed", "false", "misplaced", "wrong class")
FOUND, MISSED, FALSE, MISPLACED, WRONG_CLASS = range(len(KINDS))
SAME, NEAR = 0.5, 0.1  # As IoU.


def sort(truth: np.ndarray, found: np.ndarray, labels: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Kinds, each with its true and its predicted row or -1. Each box comes once. `found` has the surest first."""
    is_real = truth[:, boxes.STATE] == boxes.REAL
    overlaps, is_same = boxes.ious(found, truth, ~is_real), labels[:, None] == truth[:, boxes.CLASS]
    is_free, waiting = is_real.copy(), list(range(len(found)))
    for kind, allowed, least in ((FOUND, is_same, SAME), (WRONG_CLASS, ~is_same, SAME), (MISPLACED, is_same, NEAR)):
        for row in waiting.copy():
            if (own := overlaps[row] * allowed[row] * is_free).max(initial=0) >= least:
                is_free[own.argmax()] = False
                yield kind, int(own.argmax()), row
            elif not (overlaps[row] * is_same[row] * ~is_real >= SAME).any():
                continue
            waiting.remove(row)
    yield from ((FALSE, -1, row) for row in waiting)
    yield from ((MISSED, row, -1) for row in np.flatnonzero(is_free).tolist())


def doubts(truth: np.ndarray, found: np.ndarray, count: int) -> Iterator[tuple[int, float, list[list[float]]]]:
    """Each error's kind, how strongly it speaks against the label, and the edits that would put it right.

    A row of `found` goes on with its class and score, and the first `count` are above the threshold.
    """
    for kind, true_row, row in sort(truth, found[:count], found[:count, boxes.CLASS]):
        true, own = truth[true_row : true_row + 1], found[row : row + 1]
        removal, addition = [[*corners, -1] for corners in true[:, :4].tolist()], own[:, :5].tolist()
        if kind == MISSED:  # Not even a faint box lies there.
            yield kind, 1 - float((found[:, 5] * (boxes.ious(found, true)[:, 0] > NEAR)).max(initial=0)), removal
        elif kind == MISPLACED:
            yield kind, float(own[0, 5]), removal + addition
        elif kind == WRONG_CLASS:
            yield kind, float(own[0, 5]), [[*true[0, :4].tolist(), own[0, boxes.CLASS]]]
        elif kind == FALSE and boxes.ious(own, truth).max(initial=0) < SAME:  # Otherwise it is only given twice.
            yield kind, float(own[0, 5]), addition
