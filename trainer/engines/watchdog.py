"""Ends a process whose device has stopped answering, since the machine is billed for as long as it waits."""

import contextlib
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator

from configs.errors import StoppedError
from pipeline.console.background import repeating

TICK_SECONDS = 1


class Watchdog(contextlib.AbstractContextManager["Watchdog"]):
    """Counts its own ticks and reads no clock, so a process that was suspended is not taken for a stalled one."""

    def __init__(self, seconds: float, what_is_kept: Callable[[], str]) -> None:
        """0 seconds turns it off."""
        self._seconds, self._what_is_kept = seconds or math.inf, what_is_kept
        self._left = self._seconds
        self._lock, self._ticking = threading.Lock(), contextlib.ExitStack()

    def __enter__(self) -> "Watchdog":
        self.restart()
        self._ticking.enter_context(repeating(self._tick, TICK_SECONDS))
        return self

    def __exit__(self, *_: object) -> None:
        self._ticking.close()

    def restart(self, expected_seconds: float = 0) -> None:
        with self._lock:
            self._left = expected_seconds + self._seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.restart(math.inf)
        try:
            yield
        finally:
            self.restart()

    def _tick(self) -> None:
        with self._lock:
            self._left -= TICK_SECONDS
            if self._left < 0:
                self._end_process()

    def _end_process(self) -> None:
        """The main thread waits in native code, where no exception reaches it, and a clean exit would wait too."""
        try:
            print(
                f"\nStopped: The device has stalled: no answer in train.stall_seconds={self._seconds:g}. "
                f"{self._what_is_kept()} Run the same command again to resume, or raise that key if it was only slow.",
                file=sys.stderr,
                flush=True,
            )
        finally:
            os._exit(StoppedError.exit_code)
