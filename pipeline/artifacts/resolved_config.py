"""The config as the chain resolved it, handed to a child process whole, so that both work from the same values."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts.trials import Bars
from pipeline.files import storage

FORMAT_VERSION = 1


@contextlib.contextmanager
def written(config: Config, bars: Bars | None = None) -> Iterator[str]:
    """Yields the flag that names it. With `bars`, even none, the run is a search's trial."""
    with tempfile.TemporaryDirectory(prefix="shardline-") as scratch:
        path = os.path.join(scratch, "config.json")
        document = {"format_version": FORMAT_VERSION, "config": config.model_dump(mode="json"), "bars": bars}
        storage.write_json(path, document)
        yield f"--resolved_config={path}"


def read(path: str) -> Config:
    return Config.model_validate(_read(path)["config"])


def read_bars(path: str) -> Bars | None:
    bars = _read(path).get("bars")
    return None if bars is None else {int(look): rank for look, rank in bars.items()}


def _read(path: str) -> dict[str, Any]:
    cure = "Use --config for a file of your own."
    document = storage.read_json(path, newest_version=FORMAT_VERSION, cure=cure)
    if not document or "config" not in document:
        raise InputError(f"{path} is not a config that `shardline run` resolved. {cure}")
    return document
