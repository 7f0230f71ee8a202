"""Sliced Wasserstein distance between the patches of two sets of images (Karras et al., 2018).

It compares texture at several scales and ignores where it is, so unlike L1 it punishes blur.
"""

from collections.abc import Iterator

import numpy as np

from pipeline.statistics import intervals
from trainer.randomness import hash32

LEVELS = 4
PATCH_SIDE = 7
PATCHES = 12_800  # Per level, spread evenly over the split, so that memory does not grow with it.
DIRECTIONS = 256
INTERVAL_DIRECTIONS, GROUPS = 16, 12
_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16


class PatchDistance:
    def __init__(self, examples: int) -> None:
        self._examples, self._seen = examples, 0
        self._patches: list[list[np.ndarray]] = [[] for _ in range(LEVELS)]

    def add(self, predictions: np.ndarray, targets: np.ndarray) -> None:
        """Which patches an example gives depends on its place in the split alone, not on the batch size."""
        for pair in zip(predictions, targets, strict=True):
            numbers = np.arange(*(PATCHES * place // self._examples for place in (self._seen, self._seen + 1)))
            self._seen += 1
            for level, band in enumerate(laplacian_pyramid(np.stack(pair)) if len(numbers) else ()):
                side = min(PATCH_SIDE, *band.shape[1:3])
                windows = np.lib.stride_tricks.sliding_window_view(band, (side, side), axis=(1, 2))
                rows, columns = (hash32(level, axis, numbers) % windows.shape[axis] for axis in (1, 2))
                # [2, patch, channel, row, column]. The copy lies in that order, so later sums are quicker.
                self._patches[level].append(windows[:, rows, columns].copy())

    def result(self) -> float:
        """The mean over levels, each in units of the targets' deviation at that level."""
        levels = map(_sorted, self._projections(DIRECTIONS))
        return float(np.mean([np.abs(predicted - real).mean() for predicted, real in levels]))

    def interval(self, result: float) -> intervals.Interval | None:
        """From how the distance changes without each of a few groups of examples. A few directions tell that."""
        sizes = [part.shape[1] for part in self._patches[0]]
        count = min(GROUPS, len(sizes))
        if count < 2:
            return None
        groups, levels = np.repeat(np.arange(len(sizes)) % count, sizes), []
        for projections in self._projections(INTERVAL_DIRECTIONS):
            order = np.argsort(projections, axis=2)
            ranked, owners = np.take_along_axis(projections, order, axis=2), groups[order]
            rests = (ranked[owners != group].reshape(2, -1) for group in range(count))
            levels.append([np.abs(predicted - real).mean() for predicted, real in rests])
        return intervals.jackknifed(result, np.mean(levels, axis=0))

    def _projections(self, count: int) -> Iterator[np.ndarray]:
        """For each level, [(predicted, real), direction, patch]."""
        for parts in filter(None, self._patches):
            patches = np.concatenate(parts, axis=1)
            patches /= np.maximum(patches[1].std(axis=(0, 2, 3), keepdims=True), 1e-3)
            patches = patches.reshape(*patches.shape[:2], -1)
            # The legacy generator, because NumPy has frozen its numbers for good.
            directions = np.random.RandomState(0).normal(size=(count, patches.shape[2])).astype(np.float32)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            yield directions @ patches.transpose(0, 2, 1)


def _sorted(projections: np.ndarray) -> np.ndarray:
    """Rounded to 16 bits, for which NumPy has a radix sort that is many times faster."""
    unit = max(np.abs(projections).max(), 1e-30) / np.iinfo(np.int16).max
    with np.errstate(invalid="ignore"):  # Then `unit` is not finite, and neither is the result.
        return np.sort(np.rint(projections / unit).astype(np.int16), kind="stable") * np.float32(unit)


def laplacian_pyramid(images: np.ndarray) -> list[np.ndarray]:
    """Bands of [batch, height, width, channels], finest first. It stops before one would be smaller than a patch."""
    bands: list[np.ndarray] = []
    while len(bands) < LEVELS - 1 and min(images.shape[1:3]) >= 2 * PATCH_SIDE:
        smaller = _blur(images)[:, ::2, ::2]
        spread = np.zeros_like(images)
        spread[:, ::2, ::2] = 4 * smaller
        bands.append(images - _blur(spread))
        images = smaller
    return [*bands, images]


def _blur(images: np.ndarray) -> np.ndarray:
    _, height, width, _ = images.shape
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect")
    rows = np.sum([weight * padded[:, shift : shift + height] for shift, weight in enumerate(_BINOMIAL)], axis=0)
    return np.asarray(np.sum([weight * rows[:, :, shift : shift + width] for shift, weight in enumerate(_BINOMIAL)], 0))
