"""Tunes glibc's malloc, for work that frees and allocates large buffers over and over, and Python's collector."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator

from pipeline.machines.capacity import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# Each arena keeps its own freed memory, which argues for few. Threads queue for an arena's lock, which argues for many.
CORES_PER_ARENA = 2


def keep_freed_memory() -> None:
    """By default glibc hands buffers back to the kernel, which must zero them again. The user's own settings win.

    It cannot be undone, so it is for commands alone.
    """
    gc.set_threshold(50_000)  # With Python's 700, a fifth of tracing or of listing files goes on collecting.
    is_tuned = any(n.startswith("MALLOC_") for n in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        arenas = max(1, usable_cores() // CORES_PER_ARENA)
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, arenas)):
            ctypes.CDLL(None).mallopt(option, value)


@contextlib.contextmanager
def long_lived(*, freezes: bool = False) -> Iterator[None]:
    """For a large import or load. Python's collector would walk its objects again and again, a third of the time.

    `freezes` hides them from the collector for good, so it is for commands alone.
    """
    was_enabled, was_frozen = gc.isenabled(), gc.get_freeze_count()
    gc.disable()
    try:
        yield
    finally:
        if freezes or not was_frozen:
            gc.freeze()
        if not freezes and not was_frozen:
            gc.unfreeze()  # They are now in the oldest generation, which is seldom walked.
        if was_enabled:
            gc.enable()
