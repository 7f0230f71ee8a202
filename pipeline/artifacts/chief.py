"""Lets workers wait for the one that prepares their data, for as long as it shows that it is alive."""

import contextlib
import math
import time
import uuid
from collections.abc import Callable, Iterator

from configs.errors import InputError, StoppedError
from pipeline.console.background import repeating
from pipeline.files import storage

HEARTBEAT = ".heartbeat"
BEAT_SECONDS, POLL_SECONDS = 30, 1


@contextlib.contextmanager
def at_work(folder: str, stall_seconds: float) -> Iterator[None]:
    def beat() -> None:
        with contextlib.suppress(InputError, OSError):  # The work itself says so if the folder is out of reach.
            storage.write_bytes(storage.join(folder, HEARTBEAT), uuid.uuid4().hex.encode(), durable=False)

    try:
        with repeating(beat, min(BEAT_SECONDS, (stall_seconds or math.inf) / 4)):
            yield
    finally:
        with contextlib.suppress(InputError, OSError):
            storage.remove(storage.join(folder, HEARTBEAT))


def wait_until(is_done: Callable[[], object], folder: str, stall_seconds: float) -> None:
    """It counts polls and reads no clock, so time spent in `is_done` is not held against the chief."""
    last, silent_seconds = None, 0
    while not is_done():
        beat = None
        with contextlib.suppress(FileNotFoundError):
            beat = storage.read_bytes(storage.join(folder, HEARTBEAT))
        last, silent_seconds = beat, silent_seconds + POLL_SECONDS if beat == last else 0
        if silent_seconds > (stall_seconds or math.inf):
            raise StoppedError(
                f"The worker that prepares the data has given no sign of life in train.stall_seconds={stall_seconds:g}."
                f" Check that it runs and shares {folder} with this one, then run the same command again."
            )
        time.sleep(POLL_SECONDS)
