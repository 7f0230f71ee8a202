"""Overlapping tiles, for an image that is too large to be given to a network whole."""

import itertools
import math
from typing import NamedTuple

import numpy as np

WHOLE_UP_TO = 1.5  # Of a tile's side: an image within that square's area is not cut.
OVERLAP = 0.25  # At least, of a tile's side.


class Tiling(NamedTuple):
    size: tuple[int, int]  # Of the image.
    tile: tuple[int, int]

    @classmethod
    def of(cls, size: tuple[int, ...], side: int | None) -> "Tiling | None":
        if side is None or size[0] * size[1] <= (WHOLE_UP_TO * side) ** 2:
            return None
        return cls((size[0], size[1]), (min(side, size[0]), min(side, size[1])))

    def starts(self, axis: int) -> np.ndarray:
        spare = self.size[axis] - self.tile[axis]
        return np.linspace(0, spare, 1 + math.ceil(spare / (1 - OVERLAP) / self.tile[axis])).round().astype(int)

    def seams(self, axis: int) -> np.ndarray:
        """Where each tile's own part begins, in the middle of an overlap, and where the last one ends."""
        starts = self.starts(axis)
        return np.array([0, *(starts[1:] + starts[:-1] + self.tile[axis]) // 2, self.size[axis]])

    @property
    def corners(self) -> np.ndarray:
        """Each tile's top and left, row by row."""
        return np.array(list(itertools.product(self.starts(0), self.starts(1))))

    def joined(self, axis: int) -> np.ndarray:
        """For each of the image's rows or columns, its place among those of all tiles, laid end to end."""
        starts = self.starts(axis)
        shifts = np.arange(len(starts)) * self.tile[axis] - starts
        return np.asarray(np.arange(self.size[axis]) + np.repeat(shifts, np.diff(self.seams(axis))))

    @property
    def shrinkage(self) -> int:
        """The whole factor by which the image fits in one tile. That overview shows what is too large for a tile."""
        return max(math.ceil(whole / own) for whole, own in zip(self.size, self.tile, strict=True))
