"""How a metric is described, and how many of its digits are worth showing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MOST_DIGITS = 4


class Meaning(NamedTuple):
    higher_is_better: bool
    text: str
    lowest: float = 0
    highest: float = math.inf
    is_rate: bool = False  # It is the share of examples that are right.


def share(text: str) -> Meaning:
    return Meaning(True, text, 0, 1)


def show(value: float | None, interval: Sequence[float] | None = None, examples: int = 0) -> str:
    """Rounded where the interval leaves off. Without one, the number of examples decides."""
    if value is None:
        return "undefined"
    if interval and interval[0] < interval[1]:
        # The last digit is the first that is in doubt, or the second if the doubt is under two units of the first.
        in_doubt = math.ceil(-math.log10((interval[1] - interval[0]) / 4))
        decimals = min(in_doubt, _decimals(max(map(abs, interval)), MOST_DIGITS))
    else:
        decimals = _decimals(value, 2 if examples < 1000 else 3)
    return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"  # Adding zero turns -0 into 0.


def show_fully(value: float | None) -> str:
    """Where no interval is known, or two close values must be told apart."""
    return "undefined" if value is None else f"{value:.{MOST_DIGITS}g}"


def show_interval(interval: Sequence[float]) -> str:
    return f"{show(interval[0], interval)} to {show(interval[1], interval)}"


def show_with_interval(value: float | None, interval: Sequence[float] | None, examples: int = 0) -> str:
    """Such as `0.96 (0.80 to 0.99)`."""
    shown = show(value, interval, examples)
    return f"{shown} ({show_interval(interval)})" if interval and value is not None else shown


def _decimals(value: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value))) if value else 0
