"""A randomization test of whether predictions have anything to do with their own examples' ground truth."""

import numpy as np

MOST_EXAMPLES = 2000
DRAWS, VALUES_AT_ONCE = 20_000, 2**20


def p_value(predicted: np.ndarray, truth: np.ndarray, groups: np.ndarray | None = None) -> float:
    """How often predictions that are dealt to the examples at random agree with the truth as well as these do.

    Both are [example, width], and agreement is their covariance. A model that has learned nothing answers alike for
    the examples of a group, so each group is dealt its predictions from one group.
    """
    rows = _sample(truth)
    predicted, truth = (np.nan_to_num(side[rows].astype(np.float64)) for side in (predicted, truth))
    agreement = (truth - truth.mean(axis=0)) @ (predicted - predicted.mean(axis=0)).T
    observed = agreement.trace() - 1e-9 * (1 + np.abs(agreement).max())  # Ties count against the model.

    _, group_of, sizes = np.unique(rows if groups is None else groups[rows], return_inverse=True, return_counts=True)
    members, starts = np.argsort(group_of, kind="stable"), sizes.cumsum() - sizes
    generator = np.random.RandomState(0)  # The legacy generator, because NumPy has frozen its numbers for good.
    step, reached = min(DRAWS, VALUES_AT_ONCE // len(rows)), []
    for _ in range(DRAWS // step):
        sources = group_of[generator.randint(len(rows), size=(step, len(sizes)))][:, group_of]
        dealt = members[starts[sources] + (generator.random_sample(sources.shape) * sizes[sources]).astype(int)]
        reached.append(np.mean(agreement[np.arange(len(rows)), dealt].sum(axis=1) >= observed))
    return float(np.mean(reached))


def standardized(predicted: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """So that every column counts alike."""
    first, second = (side.reshape(len(side), -1).astype(np.float32) for side in (predicted, truth))
    return first / np.maximum(first.std(axis=0), 1e-12), second / np.maximum(second.std(axis=0), 1e-12)


def ranks(values: np.ndarray) -> np.ndarray:
    """In each column, from 0 to 1. Equals share their mean rank."""
    ordered = zip(np.sort(values, axis=0).T, values.T, strict=True)
    sums = [own.searchsorted(column) + own.searchsorted(column, "right") for own, column in ordered]
    return np.stack(sums, axis=1) / (2 * len(values))


def _sample(truth: np.ndarray) -> np.ndarray:
    """Of many examples, some from all over and those with the most unusual truth, such as a rare class."""
    if len(truth) <= MOST_EXAMPLES:
        return np.arange(len(truth))
    half, truth = MOST_EXAMPLES // 2, truth.astype(np.float32)
    unusual = np.argsort(-np.square(truth - truth.mean(axis=0)).sum(axis=1), kind="stable")[:half]
    return np.union1d(unusual, np.arange(half) * len(truth) // half)
