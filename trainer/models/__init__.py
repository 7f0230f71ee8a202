"""Finds the class that a config's model.name stands for."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from configs.errors import CommandError, InputError, suggest
from pipeline.console.command import is_verbose
from pipeline.tasks import MODELS
from trainer.model import Model


@functools.cache
def find_model_class(name: str) -> type[Model]:
    module_name, _, class_name = (name if ":" in name else f"{__name__}.{MODELS[name].implementation}").rpartition(":")
    with user_code(name):
        module = _import_file(Path(module_name)) if module_name.endswith(".py") else _import(module_name)
    found = getattr(module, class_name, None)
    if found is None:
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise InputError(f"{module_name} has no class {class_name}. {suggest(class_name, classes)}")
    if not (inspect.isclass(found) and issubclass(found, Model)):
        raise InputError(f"{name} must be a subclass of trainer.model.Model. See docs/models.md.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(
            f"The model {name} lacks {', '.join(f'{method}()' for method in missing)}. See docs/models.md."
        )
    return found


@contextlib.contextmanager
def user_code(name: str) -> Iterator[None]:
    """Reports an exception from a user's model as bad input, with the line in their file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CommandError) or name in MODELS or is_verbose():
            raise
        stem = Path(name.rpartition(":")[0].removesuffix(".py")).name.rpartition(".")[2]
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).stem == stem]
        where = f" in {own[-1].name}, line {own[-1].lineno}" if own else ""
        raise InputError(
            f"The model {name} failed{where}: {type(error).__name__}: {error}\nFix it; --verbose shows the traceback."
        ) from None


def _import(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"{error}. Install it, add it to PYTHONPATH, or set model.name=path/file.py:Class.") from None


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"shardline_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"The model's file {path} does not exist. Set model.name=path/file.py:Class.")
    sys.path.append(str(path.parent))  # So that it can import the files beside it.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
