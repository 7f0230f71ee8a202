"""The small files in a model_dir that the trainer writes and the later stages read."""

import contextlib
import time
from collections.abc import Iterator

from pipeline.files import storage
from pipeline.files.documents import Document

PICTURES = "pictures"


class Timings(Document):
    FILE = "timings.json"

    seconds: dict[str, float] = {}  # By stage, of the last command that ran each.


def read_timings(model_dir: str) -> dict[str, float]:
    return (Timings.load(model_dir) or Timings()).seconds


@contextlib.contextmanager
def timed(model_dir: str, stage: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    Timings(seconds=read_timings(model_dir) | {stage: time.monotonic() - began}).save(model_dir)


def write_picture(model_dir: str, name: str, png: bytes) -> None:
    storage.write_bytes(storage.join(model_dir, PICTURES, f"{name}.png"), png)


def pictures(model_dir: str) -> list[str]:
    folder = storage.join(model_dir, PICTURES)
    return [storage.join(folder, entry.name) for entry in storage.list_files(folder) if entry.name.endswith(".png")]
