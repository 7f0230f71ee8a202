"""The `model` sections that belong to no task, and the way to those that do."""

import functools
import importlib
from typing import Any

from configs.sections.base import Fixed, ModelSettings


class UserModel(ModelSettings):
    options: Fixed[dict[str, Any]] = {}
    """Anything, for your class to read."""
    backbone: Fixed[str | None] = None
    """The backbone that it loads, if any."""

    optimizer_names = None


class NoModel(ModelSettings):
    """Of a config that only prepares data."""

    optimizer_names = None


@functools.cache
def registry() -> Any:
    """pipeline.tasks. Tasks build on this package, so it is loaded only once a config is checked."""
    return importlib.import_module("pipeline.tasks")


def built_in_models() -> dict[str, type[ModelSettings]]:
    return {"none": NoModel, **registry().MODELS}
