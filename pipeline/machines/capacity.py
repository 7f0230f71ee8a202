"""How many cores and how much memory this process may use, and what its processor can do."""

import os
import resource
from pathlib import Path

# A container's limit, under the second and the first version of control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_bytes() -> int:
    """The machine's memory, or the container's or the process's limit where that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = (Path(path).read_text().strip() for path in _LIMIT_FILES if os.access(path, os.R_OK))
    return min(limit for limit in [*limits, *map(int, filter(str.isdigit, texts))] if limit > 0)


def processor_flags() -> frozenset[str]:
    """An x86 processor's instruction sets, as Linux names them. Empty on any other machine."""
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    return frozenset(next((line.partition(":")[2].split() for line in lines if line.startswith("flags")), ()))
