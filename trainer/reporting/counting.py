"""Shows how far a job over many items has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from tqdm import tqdm

from pipeline.console.command import log

SECONDS_PER_LINE = 20


@contextlib.contextmanager
def counting(label: str, unit: str, done: int, total: int) -> Iterator[Callable[[int], object]]:
    """A bar on a terminal, and a line now and then elsewhere."""
    if sys.stdout.isatty():
        with tqdm(total=total, initial=done, unit=f" {unit}", file=sys.stdout) as bar:
            yield bar.update
        return
    began = shown = time.monotonic()
    count = 0

    def advance(more: int) -> None:
        nonlocal count, shown
        count, now = count + more, time.monotonic()
        if now - shown >= SECONDS_PER_LINE or done + count == total:
            rate, shown = count / max(now - began, 1e-6), now
            left = tqdm.format_interval((total - done - count) / rate)
            log.info("%s %d/%d: %.1f %s/s, %s left", label, done + count, total, rate, unit, left)

    yield advance
