"""How many steps one call of an engine should run, from how long the calls before it took."""

import collections

# Long enough to hide the cost of a call, short enough to answer a preemption notice in good time.
SECONDS_PER_CALL = 2
MAX_GROWTH = 16


class Pace:
    def __init__(self) -> None:
        self.steps_per_call = 1
        self._timings: collections.deque[tuple[int, float]] = collections.deque(maxlen=10)
        self._calls = 0

    @property
    def steps_per_second(self) -> float:
        return sum(steps for steps, _ in self._timings) / sum(seconds for _, seconds in self._timings)

    def expected_seconds(self, count: int) -> float:
        """0 until the speed is known."""
        return count / self.steps_per_second if self._calls > 1 else 0

    def note_call(self, count: int, seconds: float) -> None:
        self._calls += 1
        if self._calls == 2:  # The first call traced and compiled, so it says nothing of the speed.
            self._timings.clear()
        self._timings.append((count, seconds))
        self.steps_per_call = max(1, min(MAX_GROWTH * self.steps_per_call, int(SECONDS_PER_CALL * count / seconds)))
