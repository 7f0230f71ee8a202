"""Keeps released module paths and names importable. Nothing of ours uses them.

A module that moved is the very module at its new path. A name that left its module is looked up on first use, in its
new home or among the wrappers of shardline.compatibility.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any

from configs.released_names import MODULES, NAMES


class _Finder(importlib.abc.MetaPathFinder):
    """Answers only for the paths in the table."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name in MODULES:
            return importlib.machinery.ModuleSpec(name, _MovedLoader(MODULES[name]))
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in NAMES else None
        if spec and spec.origin:
            spec.loader = _ChangedLoader(name, spec.origin)
        return spec


class _MovedLoader(importlib.abc.Loader):
    def __init__(self, home: str) -> None:
        self._home = home

    def exec_module(self, module: ModuleType) -> None:
        home = sys.modules[module.__name__] = importlib.import_module(self._home)
        _add_names(home, module.__name__)

    def get_code(self, name: str) -> CodeType:
        """For `python -m` with the old path."""
        spec: Any = importlib.util.find_spec(self._home)
        return spec.loader.get_code(self._home)


class _ChangedLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_names(module, self.name)


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def _add_names(module: ModuleType, released_path: str) -> None:
    if released_path in NAMES:
        vars(module)["__getattr__"] = functools.partial(_look_up, released_path)


def _look_up(released_path: str, name: str) -> Any:
    for home, names in NAMES[released_path].items():
        for released_name, _, new_name in (entry.partition("=") for entry in names.split()):
            if released_name == name:
                return getattr(importlib.import_module(home), new_name or name)
    raise AttributeError(f"module {released_path!r} has no attribute {name!r}")
