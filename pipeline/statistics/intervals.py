"""95% intervals for what a metric would be on more examples like these. The same numbers give the same interval."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

Interval = tuple[float, float]

NORMAL_QUANTILE = 1.959964
SEED = 0
RESAMPLES, FEWEST_RESAMPLES = 400, 30
RESAMPLED_NUMBERS = 20_000_000  # What one bootstrap may go through: a second or two.
MOST_RESAMPLED_VALUES = 1000  # The mean of more is as good as normal.


def of_share(share: float, count: float) -> Interval:
    """Wilson's score interval, which stays wide when every example is right."""
    spare = NORMAL_QUANTILE**2 / count
    centre, reach = share + spare / 2, math.sqrt(spare * share * (1 - share) + spare**2 / 4)
    return _holding(share, (max(0, (centre - reach) / (1 + spare)), min(1, (centre + reach) / (1 + spare))))


def of_mean(values: np.ndarray, groups: np.ndarray | None = None) -> Interval | None:
    """None where the values cannot tell: one of them alone, or one that is not finite.

    Values of one group are not independent, so with `groups` the error is that of the groups' sums.
    """
    alone = _of_independent(values)
    if alone is None or groups is None or len(sizes := np.unique(groups, return_counts=True)[1]) == len(values):
        return alone
    mean, count = float(values.mean(dtype=np.float64)), len(sizes)
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - mean)
    error = math.sqrt(np.square(sums).sum() * count / max(1, count - 1)) / len(values)
    if not np.isin(values, (0, 1)).all():
        return widest(alone, around(mean, error, count)) if count > 1 else None
    # Korn and Graubard's effective sample size. Where nothing varies, each group is worth one example.
    worth = len(values) ** 2 / float(np.square(sizes).sum())
    if count > 1 and error > 1e-12:
        worth = max(worth, mean * (1 - mean) * (NORMAL_QUANTILE / _student_quantile(count - 1) / error) ** 2)
    return of_share(mean, min(worth, len(values)))


def _of_independent(values: np.ndarray) -> Interval | None:
    values, count = np.asarray(values, np.float64), len(values)
    if not count or not np.isfinite(values).all():
        return None
    if ((values == 0) | (values == 1)).all():
        return of_share(float(values.mean()), count)
    if count < 2:
        return None
    interval = around(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(count), count)
    if count > MOST_RESAMPLED_VALUES:
        return interval
    # Student's interval is too short on the side of a long tail, and the bootstrap's on few examples.
    return widest(interval, _middle(values[_generator().randint(count, size=(RESAMPLES, count))].mean(axis=1)))


def affordable_resamples(cost: int) -> int:
    """`cost` is how many numbers one resample goes through."""
    return min(max(RESAMPLED_NUMBERS // cost, FEWEST_RESAMPLES), RESAMPLES)


def resampled(
    values_of: Callable[[np.ndarray], Mapping[str, float]],
    rows: int,
    resamples: int = RESAMPLES,
    groups: np.ndarray | None = None,
) -> dict[str, Interval]:
    """The bootstrap, for metrics that `values_of` works out from some of the rows. It draws whole `groups`."""
    group_of = np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    if (count := int(group_of.max(initial=0)) + 1) < 2:
        return {}
    generator, found = _generator(), {}
    times = (np.bincount(generator.randint(count, size=count), minlength=count) for _ in range(resamples))
    draws = [values_of(np.repeat(np.arange(rows), own[group_of])) for own in times]
    for name, value in values_of(np.arange(rows)).items():
        drawn = np.array([draw.get(name, np.nan) for draw in draws], np.float64)
        drawn = drawn[np.isfinite(drawn)]
        if math.isfinite(value) and len(drawn) > 1:
            error = float(drawn.std(ddof=1)) * math.sqrt(count / (count - 1))
            found[name] = widest(around(float(value), error, min(count, len(drawn))), _middle(drawn))
    return found


def jackknifed(value: float, without_each: np.ndarray) -> Interval:
    """From what the metric is without each of several equal groups of examples."""
    groups = len(without_each)
    return around(value, math.sqrt((groups - 1) * without_each.var()), groups)


def around(value: float, standard_error: float, count: int) -> Interval:
    """Student's interval, where `count` independent values gave the error."""
    reach = _student_quantile(count - 1) * standard_error
    return value - reach, value + reach


def conformal_limit(held_out: np.ndarray, independent: int, rate: float) -> float:
    """What a new value exceeds at this rate, from values of which so many are `independent`.

    Under `needed_for(rate)` of them no rank is high enough, and Student's prediction bound stands in.
    """
    if independent >= needed_for(rate):
        level = (1 - rate) * (independent + 1) / independent
        return float(np.quantile(held_out, min(1, level), method="interpolated_inverted_cdf"))
    freedom = max(1, independent - 1)
    reach = special.stdtrit(freedom, 1 - rate) * held_out.std() * math.sqrt(1 + 2 / freedom)
    return float(max(held_out.max(), held_out.mean() + reach))


def needed_for(rate: float) -> int:
    return math.ceil(1 / rate - 1 - 1e-9)


def widest(first: Interval, second: Interval) -> Interval:
    return min(first[0], second[0]), max(first[1], second[1])


def _student_quantile(freedom: int) -> float:
    return float(special.stdtrit(freedom, 0.975))


def _holding(value: float, interval: Interval) -> Interval:
    """Rounding can leave a share of 0 or 1 just outside its own interval."""
    return widest(interval, (value, value))


def _middle(draws: np.ndarray) -> Interval:
    low, high = np.percentile(draws, (2.5, 97.5))
    return float(low), float(high)


def _generator() -> np.random.RandomState:
    return np.random.RandomState(SEED)  # The legacy generator, because NumPy has frozen its numbers for good.
