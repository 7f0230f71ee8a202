"""How long one prediction takes."""

import statistics
import time
from collections.abc import Callable

FEWEST_CALLS, ENOUGH_SECONDS = 3, 0.3


def median_milliseconds(call: Callable[[], object]) -> float:
    """Call it after a first call has warmed the model up."""
    seconds: list[float] = []
    while len(seconds) < FEWEST_CALLS or sum(seconds) < ENOUGH_SECONDS:
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)
