"""What a command tells the program that started it, as lines of JSON in a file, so that none parses its messages."""

import contextlib
import json
import os
from typing import IO, Any

VARIABLE = "SHARDLINE_EVENTS"
NEARLY_DONE = "nearly_done"  # So the next child may start to load.


def emit(**event: Any) -> None:
    """An event has the `text` that is printed next, if any, and facts such as `step` or `failure`."""
    if path := os.environ.get(VARIABLE):
        with contextlib.suppress(OSError), open(path, "a") as file:
            file.write(json.dumps(event) + "\n")


def nearly_done() -> None:
    emit(text="", **{NEARLY_DONE: True})


def read(file: IO[str]) -> list[dict[str, Any]]:
    """Those since the last call."""
    return [json.loads(line) for line in file.readlines() if line.endswith("\n")]
