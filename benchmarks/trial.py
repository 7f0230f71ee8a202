"""One contestant's turn, in a process of its own, so that imports, memory and thread pools are its alone.

python -m benchmarks.trial MODULE:FUNCTION JSON_ARGUMENTS RESULT_FILE
"""

import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# Measurements by row of the table, then by column.
Rows = dict[str, dict[str, float]]

STEP, RATE, START_UP, FIRST_STEP, MEMORY = "ms a step", "examples/s", "start-up (s)", "first step (s)", "peak MB"
SECONDS, CPU_SECONDS = "seconds", "CPU seconds"
BEGAN_VARIABLE = "SHARDLINE_TRIAL_BEGAN"


class Trial(NamedTuple):
    function: str
    arguments: dict[str, Any]
    needs: tuple[str, ...] = ()  # Modules without which it is reported as not run.
    python: str | None = None  # Another interpreter than this one.


def seconds_since_start() -> float:
    return time.time() - float(os.environ[BEGAN_VARIABLE])


def peak_megabytes() -> float:
    """Of this process's host memory; that of an accelerator is not counted."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def seconds_each(call: Callable[[], object], seconds: float) -> float:
    """After one call to warm up. `call` must return only when its work is done."""
    call()
    began, count = time.perf_counter(), 0
    while not count or time.perf_counter() - began < seconds:
        call()
        count += 1
    return (time.perf_counter() - began) / count


if __name__ == "__main__":
    module, _, function = sys.argv[1].partition(":")
    rows = getattr(importlib.import_module(f"benchmarks.{module}"), function)(**json.loads(sys.argv[2]))
    Path(sys.argv[3]).write_text(json.dumps(rows))
