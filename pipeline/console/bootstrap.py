"""Starts a module as `python -m` does, except that nothing in the current folder can stand in for our packages.

python path/to/bootstrap.py MODULE [arguments]

It is run by its path, before any of ours can be imported. `python -P` would need Python 3.11, and would hide a model
that the user keeps in the current folder.
"""

import importlib.machinery
import os
import runpy
import signal
import sys

PACKAGES = ("configs", "pipeline", "shardline", "trainer")
HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
PARENT_VARIABLE = "SHARDLINE_PARENT"  # The process to die with.
PATH_VARIABLE = "SHARDLINE_CALLER_PATH"  # Where a program that calls the library finds its own modules.
_PR_SET_PDEATHSIG = 1


class _OwnPackages:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, [HOME]) if name in PACKAGES else None


def _die_with(parent: int) -> None:
    """A child that outlived `kill -9` of its parent would keep the folder locked against the restart."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(1)


def _start() -> None:
    parent = os.environ.pop(PARENT_VARIABLE, None)
    if parent and sys.platform == "linux":
        _die_with(int(parent))
    own_folder = os.path.dirname(os.path.realpath(__file__))
    users_folders = [os.getcwd(), *filter(None, os.environ.get(PATH_VARIABLE, "").split(os.pathsep))]
    sys.path[:] = dict.fromkeys([*(entry for entry in sys.path if entry != own_folder), *users_folders])
    sys.meta_path.insert(0, _OwnPackages)
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _start()
