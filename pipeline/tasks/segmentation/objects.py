"""A mask's objects: the connected regions of each class beside the background."""

from collections.abc import Sequence

import numpy as np

from pipeline.formats.masks import IGNORED

KINDS = ("found", "missed", "false")
LEAST_SHARE = (
    0.1  # Of an object's pixels. With fewer on the other side, a true one is missed and a predicted one false.
)
BACKGROUND_NAMES = ("background", "_background_", "__background__", "bg")
MOST_UNNAMED = 8  # With more classes, one that is only called 0 is part of a scene.


def background(classes: Sequence[str]) -> int | None:
    named = [number for number, name in enumerate(classes) if name.casefold() in BACKGROUND_NAMES]
    is_first = len(classes) == 2 or (len(classes) <= MOST_UNNAMED and classes[0] in ("0", "#000000"))
    return named[0] if named else 0 if is_first else None


def regions(is_own: np.ndarray) -> tuple[np.ndarray, int]:
    """Each pixel's region, from 1, and how many there are. Pixels that touch at a corner belong together."""
    from scipy import ndimage

    return ndimage.label(is_own, np.ones((3, 3)))  # type: ignore[no-any-return]


def tally(truth: np.ndarray, predicted: np.ndarray, labels: Sequence[int], classes: int) -> np.ndarray:
    """[kind, class], of one image."""

    def are_met(is_own: np.ndarray, is_other: np.ndarray) -> np.ndarray:
        numbers = regions(is_own)[0][is_own] if is_own.any() else np.zeros(0, int)
        return np.asarray((np.bincount(numbers, is_other[is_own]) >= LEAST_SHARE * np.bincount(numbers))[1:])

    counts = np.zeros((len(KINDS), classes), np.int32)
    for label in labels:
        is_true, is_given = truth == label, (predicted == label) & (truth != IGNORED)
        is_found = are_met(is_true, is_given)
        counts[:, label] = is_found.sum(), (~is_found).sum(), (~are_met(is_given, is_true)).sum()
    return counts


def margins(leads: np.ndarray, is_true: np.ndarray) -> list[float]:
    """For each true object, by how much its class's logit could fall before the object is missed."""
    numbers, count = regions(is_true)
    order, sizes = (
        np.lexsort((-leads[is_true], numbers[is_true])),
        np.bincount(numbers[is_true], minlength=count + 1)[1:],
    )
    return list(leads[is_true][order][sizes.cumsum() - sizes + np.ceil(LEAST_SHARE * sizes).astype(int) - 1].tolist())


def thickness(values: np.ndarray) -> float | None:
    """Of the thinnest class in a mask, as 4 x area / perimeter: a square's side, or twice a line's width."""
    if 0 < values.max() <= 255 and len(np.unique(values[::2, ::2])) > 32:  # Soft edges, or a JPEG's noise.
        values = values > values.max() // 2
    pairs = (values[1:], values[:-1]), (values[:, 1:], values[:, :-1])
    edges = [own[first != second] for first, second in pairs for own in (first, second)]
    found, lengths = np.unique(np.concatenate(edges), return_counts=True)
    sides = [4 * np.count_nonzero(values == value) / length for value, length in zip(found[:64], lengths, strict=False)]
    return float(np.quantile(sides, 0.25, method="lower")) if sides else None
