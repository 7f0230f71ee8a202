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
    """By default glibc hands them back to the kernel, which must zero them again. The user's own settings win.

    It cannot be undone, so it is for commands alone.
    """
    is_tuned = any(n.startswith("MALLOC_") for n in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        arenas = max(1, usable_cores() // CORES_PER_ARENA)
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, arenas)):
            ctypes.CDLL(None).mallopt(option, value)


@contextlib.contextmanager
def kept_for_good() -> Iterator[None]:
    """For a large import. Python's collector would walk its objects again and again, a third of the import's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
