"""The small files in a model_dir that the trainer writes and the later stages read."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from pipeline.files import storage

FORMAT_VERSION = 1
METRICS, TIMINGS, PICTURES = "metrics.json", "timings.json", "pictures"


def read_metrics(model_dir: str) -> dict[str, Any] | None:
    return _read(model_dir, METRICS)


def write_metrics(model_dir: str, document: dict[str, Any]) -> None:
    storage.write_json(storage.join(model_dir, METRICS), {"format_version": FORMAT_VERSION, **document})


def read_timings(model_dir: str) -> dict[str, float]:
    """Seconds by stage, of the last command that ran each."""
    return dict((_read(model_dir, TIMINGS) or {}).get("seconds", {}))


@contextlib.contextmanager
def timed(model_dir: str, stage: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    seconds = read_timings(model_dir) | {stage: time.monotonic() - began}
    storage.write_json(storage.join(model_dir, TIMINGS), {"format_version": FORMAT_VERSION, "seconds": seconds})


def write_picture(model_dir: str, name: str, png: bytes) -> None:
    storage.write_bytes(storage.join(model_dir, PICTURES, f"{name}.png"), png)


def pictures(model_dir: str) -> list[str]:
    folder = storage.join(model_dir, PICTURES)
    return [storage.join(folder, entry.name) for entry in storage.list_files(folder) if entry.name.endswith(".png")]


def _read(model_dir: str, name: str) -> dict[str, Any] | None:
    cure = "Delete it; the same command writes it again."
    return storage.read_json(storage.join(model_dir, name), newest_version=FORMAT_VERSION, cure=cure)
