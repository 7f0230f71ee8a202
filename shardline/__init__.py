"""From a folder of images to a served model. docs/api.md lists what is offered here; all else is internal."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from shardline.packages import own_packages
from shardline.running import Progress, Result, run

if TYPE_CHECKING:
    from configs.errors import CommandError, DivergedError, InputError, RefusedError, StoppedError
    from shardline.predictor import Predictor

__all__ = [
    "CommandError",
    "DivergedError",
    "InputError",
    "Predictor",
    "Progress",
    "RefusedError",
    "Result",
    "StoppedError",
    "load",
    "run",
]


def load(path: str | os.PathLike[str]) -> "Predictor":
    """The model that a root serves, a run's export, or one export."""
    with own_packages():
        from shardline.predictor import load as load_predictor

        return load_predictor(os.fspath(path))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'shardline' has no attribute {name!r}")
    with own_packages():
        return getattr(
            importlib.import_module("shardline.predictor" if name == "Predictor" else "configs.errors"), name
        )
