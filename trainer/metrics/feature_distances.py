"""KID (Bińkowski et al., 2018) and FID (Heusel et al., 2017) between the features of predictions and of targets.

Both take two arrays of [example, width], in which one row of each belongs to one example. Intervals come from the
jackknife, which leaves out an example's two rows together, since a prediction resembles its own target.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.statistics import intervals

KERNEL_VALUES = 2**22  # How much of the kernel's matrix exists at a time: 32 MB.
FID_GROUPS = 20  # Each group that is left out costs one decomposition.
LEAST_FOR_INTERVAL = 3


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%.


def kid(predicted: np.ndarray, real: np.ndarray) -> Estimate:
    """The unbiased squared MMD under the kernel (x·y / width + 1)³, over all pairs of rows, and not multiplied."""
    shares = kid_shares(predicted, real)
    return _estimate(float(shares.mean()), shares)


def kid_shares(predicted: np.ndarray, real: np.ndarray) -> np.ndarray:
    """A number for each example, whose mean is KID and whose spread gives KID's standard error, as for any mean."""
    count, predicted, real = len(real), predicted.astype(np.float64), real.astype(np.float64)
    own = _kernel_diagonal(predicted, predicted) + _kernel_diagonal(real, real)
    across = _kernel_sums(predicted, real) + _kernel_sums(real, predicted)
    if count == 1:  # No two images of one set exist, so only the biased estimate does.
        return np.asarray(own - across)
    within = _kernel_sums(predicted, predicted) + _kernel_sums(real, real) - own
    value = within.sum() / (count * (count - 1)) - across.sum() / count**2
    if count < LEAST_FOR_INTERVAL:
        return np.full(count, value)
    within_others = within.sum() - 2 * within
    across_others = across.sum() - 2 * across + 2 * _kernel_diagonal(predicted, real)
    left_out = within_others / ((count - 1) * (count - 2)) - across_others / (count - 1) ** 2
    return np.asarray(value - (count - 1) * (left_out - left_out.mean()))


def fid(predicted: np.ndarray, real: np.ndarray) -> Estimate:
    """The squared Fréchet distance between two Gaussians. It is biased, so its interval holds for this many rows."""
    if not (np.isfinite(predicted).all() and np.isfinite(real).all()):
        return Estimate(math.nan, None)
    value, count = _frechet(predicted, real), min(FID_GROUPS, len(real))
    if count < LEAST_FOR_INTERVAL:
        return Estimate(value, None)
    groups = np.arange(len(real)) % count
    left_out = np.array([_frechet(predicted[groups != group], real[groups != group]) for group in range(count)])
    interval = _estimate(value, (count - 1) * left_out).interval
    return Estimate(value, interval and (max(0.0, interval[0]), interval[1]))


def _estimate(value: float, shares: np.ndarray) -> Estimate:
    if len(shares) < LEAST_FOR_INTERVAL or not math.isfinite(value):
        return Estimate(value, None)
    return Estimate(value, intervals.around(value, float(shares.std(ddof=1)) / math.sqrt(len(shares)), len(shares)))


def _kernel_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row of `first` against all of `second`."""
    step = max(1, KERNEL_VALUES // len(second))
    blocks = (first[start : start + step] @ second.T for start in range(0, len(first), step))
    return np.concatenate([((products / first.shape[1] + 1) ** 3).sum(axis=1) for products in blocks])


def _kernel_diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(((first * second).mean(axis=1) + 1) ** 3)


def _frechet(predicted: np.ndarray, real: np.ndarray) -> float:
    """With covariances AᵀA and BᵀB, the trace of their product's root is the sum of ABᵀ's singular values.

    Unlike a matrix root, that stays exact with fewer examples than features, where the covariances are singular.
    """
    first, second = _covariance_factor(predicted), _covariance_factor(real)
    means = np.square(predicted.mean(axis=0, dtype=np.float64) - real.mean(axis=0, dtype=np.float64)).sum()
    shared = np.linalg.svd(first @ second.T, compute_uv=False).sum()
    return max(0.0, float(means + np.square(first).sum() + np.square(second).sum() - 2 * shared))


def _covariance_factor(rows: np.ndarray) -> np.ndarray:
    centred = (rows - rows.mean(axis=0, dtype=np.float64)) / math.sqrt(max(1, len(rows) - 1))
    return np.asarray(np.linalg.qr(centred, mode="r") if len(rows) > rows.shape[1] else centred)
