"""The arithmetic of drift: how likely two samples of one source are to differ as much as these two do."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import special

DIGITS = 6


class Moments(BaseModel):
    """Of a number or a vector that was measured on each of `count` examples."""

    count: int
    mean: list[float]
    variance: float  # Summed over a vector's parts.
    dimensions: float = 1  # How many independent parts would vary as these do.


class Shift(NamedTuple):
    size: float  # The distance between the means, in standard deviations of one example.
    chance: float


def moments(rows: np.ndarray, dimensions: float = 1) -> Moments:
    """Of [example] or [example, part]."""
    rows = np.asarray(rows, np.float64).reshape(len(rows), -1)
    variance = rows.var(axis=0, ddof=1).sum() if len(rows) > 1 else 0
    mean = [float(f"{part:.{DIGITS}g}") for part in rows.mean(axis=0)]
    return Moments(count=len(rows), mean=mean, variance=float(variance), dimensions=dimensions)


def effective_dimensions(rows: np.ndarray, most: float = 0) -> float:
    """Satterthwaite's: the eigenvalues' sum, squared, over the sum of their squares.

    Few examples make that too low, which hides drift. Up to `most`, Bai and Saranadasa's correction is applied.
    """
    centred = rows - rows.mean(axis=0)
    products = centred.T @ centred if centred.shape[1] < len(centred) else centred @ centred.T
    if not products.any():
        return 1
    inverse = float(np.square(products).sum() / np.trace(products) ** 2)
    return max(1 / inverse, min(most, 1 / max(inverse - 1 / (len(rows) - 1), 1e-9)))


def shift(old: Moments, new: Moments, common: np.ndarray | float = 0) -> Shift:
    """An F test of the distance between the means, less `common`. For one number it is Student's t test."""
    freedom = old.count + new.count - 2
    squared = float(np.square(np.subtract(new.mean, old.mean) - common).sum())
    if freedom < 1 or squared == 0:
        return Shift(0, 1)
    variance = ((old.count - 1) * old.variance + (new.count - 1) * new.variance) / freedom
    if variance == 0:
        return Shift(math.inf, 0)
    dimensions = min(old.dimensions, new.dimensions)
    ratio = squared / variance / (1 / old.count + 1 / new.count)
    return Shift(math.sqrt(squared / variance), float(special.fdtrc(dimensions, dimensions * freedom, ratio)))


def share_chance(old: float, old_total: float, new: float, new_total: float) -> float:
    """A G test of two shares, with Yates's correction."""
    table = np.array([[old, old_total - old], [new, new_total - new]], np.float64)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(1, table.sum())
    if not expected.all():
        return 1
    table -= np.clip(table - expected, -0.5, 0.5)
    return float(special.chdtrc(1, max(0, 2 * special.rel_entr(table, expected).sum())))
