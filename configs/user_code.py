"""The files of a user's model, found without running any of them."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from configs.errors import InputError
from configs.schema import Config

OWN_PACKAGES = ("configs", "pipeline", "shardline", "trainer")


def model_file(config: Config) -> str | None:
    """None for a built-in model, or a file that is absent."""
    module = config.model.name.rpartition(":")[0]
    file: str | None = module
    if module and not module.endswith(".py"):
        first, *rest = module.split(".")
        spec = importlib.util.find_spec(first)
        for name in rest:
            spec = spec and importlib.machinery.PathFinder.find_spec(name, list(spec.submodule_search_locations or ()))
        file = spec.origin if spec else None
    return file if file and Path(file).is_file() else None


def model_file_digest(config: Config) -> str | None:
    """Of the model's file and all the user's modules that it imports. Installed libraries play no part."""
    if (file := model_file(config)) is None:
        return None
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "scripts"))
    folders = [entry for entry in sys.path if not entry.startswith(libraries) and "-packages" not in entry]
    files = with_imports(Path(file), [os.path.dirname(file), os.getcwd(), *folders])
    digests = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def with_imports(file: Path, folders: Sequence[str | Path]) -> set[Path]:
    """A module, and those under `folders` that its import statements reach, however indirectly."""
    found: set[Path] = set()
    pending = [file]
    while pending:
        if (path := Path(os.path.abspath(pending.pop()))) in found:
            continue
        found.add(path)
        for level, parts in _imports(path):
            for folder in path.parents[level - 1 : level] if level else folders:
                places = [Path(folder, *parts[:depth]) for depth in range(1, len(parts) + 1)]
                files = (own for place in places for own in (Path(f"{place}.py"), place / "__init__.py"))
                pending += filter(os.path.isfile, files)
    return found


def _imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each import's number of leading dots, and its dotted name."""
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}. Fix it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                parts = (f"{module}.{alias.name}" if module else alias.name).split(".")
                if level or parts[0] not in OWN_PACKAGES:
                    yield level, parts
