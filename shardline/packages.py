"""Makes our packages importable in a program that has a pipeline.py, a trainer.py or a configs folder of its own."""

import contextlib
import importlib.machinery
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
NAMES = ("configs", "pipeline", "trainer")

_lock = threading.Lock()
_callers: list[int] = []
_contested: list[str] = []
_set_aside: dict[str, ModuleType] = {}  # Under the contested names: those modules whose turn it is not.


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, [HOME]) if name in NAMES else None


@contextlib.contextmanager
def own_packages() -> Iterator[None]:
    """Inside it the three names mean our packages. Afterwards, each that the program has a use for is its own again."""
    with _lock:
        if not _callers:
            _swap_in()
        _callers.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _callers.remove(threading.get_ident())
            if not _callers:
                _swap_out()


def _swap_in() -> None:
    _contested[:] = filter(_is_the_programs, NAMES)
    theirs = _take_contested()
    sys.modules.update({name: module for name, module in _set_aside.items() if name not in sys.modules})
    _set_aside.clear()
    _set_aside.update(theirs)
    sys.meta_path.insert(0, _Finder)


def _swap_out() -> None:
    sys.meta_path.remove(_Finder)
    ours = _take_contested()
    sys.modules.update(_set_aside)
    _set_aside.clear()
    _set_aside.update(ours)


def _is_the_programs(name: str) -> bool:
    spec = sys.modules[name].__spec__ if name in sys.modules else importlib.machinery.PathFinder.find_spec(name)
    if spec is None:
        return name in sys.modules
    return os.path.realpath(spec.origin or "") != os.path.realpath(os.path.join(HOME, name, "__init__.py"))


def _take_contested() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _contested}
