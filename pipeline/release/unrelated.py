"""Warns of a source that has nothing to do with the model that its root serves, before the time is spent."""

import contextlib
from collections.abc import Iterable

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts import exports, places
from pipeline.console.command import log
from pipeline.files import storage
from pipeline.formats.recognition import SUFFIXES
from pipeline.schema import Schema
from pipeline.sources.source import Source

_NO_CLASS = "that knows none of this source's classes"


def warn_of_source(root: str, config: Config, source: Source) -> bool:
    """Says what can be told before the source is read, and returns whether it warned."""
    served = _served_schema(root)
    if served is None:
        return False
    if served.kind != config.data.kind:
        return _warn(root, config, f"of {served.kind}, and this config trains on {config.data.kind}")
    names = "\0".join(file.name for file in source.files).casefold()
    # Where there is nothing but images, a class can only be named in their paths.
    is_plain = source.files and all(file.name.lower().endswith(tuple(SUFFIXES)) for file in source.files)
    if (
        served.classes
        and len(served.spatial) == 1
        and is_plain
        and not source.corrections.rows
        and not any(name.casefold() in names for name in served.classes)
    ):
        return _warn(root, config, _NO_CLASS)
    return False


def warn_of_classes(root: str, config: Config, classes: Iterable[str]) -> None:
    served = _served_schema(root)
    if served and served.classes and not set(served.classes) & set(classes):
        _warn(root, config, _NO_CLASS)


def _served_schema(root: str) -> Schema | None:
    folder = exports.latest(storage.join(root, places.SERVING))
    with contextlib.suppress(InputError, KeyError):  # The gate reports a version that cannot be read.
        return Schema.from_json(exports.describe(folder)["schema"]) if folder else None
    return None


def _warn(root: str, config: Config, difference: str) -> bool:
    outcome = "the gate will refuse this one" if config.gate.compare else "this one will replace it"
    log.warning("%s serves a model %s. After training, %s. Use another --root.", root, difference, outcome)
    return True
