"""A program written against the released code finds what it calls, and our own code uses none of the old paths."""

import ast
import functools
import importlib
import inspect
import re

import pytest

from configs.released_names import MODULES
from tests.support.commands import CHECKOUT, call, run

slow = pytest.mark.slow
pytestmark = pytest.mark.xdist_group("released")


def call_problem(arguments, function):
    """Tries the released ways to call it: with the fewest arguments, with all by name, and with all by place."""
    signature = inspect.signature(function)
    fixed = [(name, kind, required) for name, kind, required in arguments if not kind.startswith("VAR_")]
    by_place = [name for name, kind, _ in fixed if kind.startswith("POSITIONAL")]
    only_by_place = [name for name, kind, _ in fixed if kind == "POSITIONAL_ONLY"]
    by_name = {name: name for name, _, _ in fixed if name not in only_by_place}
    try:
        signature.bind(*only_by_place, **{name: name for name, _, required in fixed if required and name in by_name})
        signature.bind(*only_by_place, **by_name)
        bound = signature.bind_partial(*by_place).arguments
    except TypeError as error:
        return str(error)
    if moved := [given for name, given in bound.items() if isinstance(given, str) and given != name]:
        return f"{moved[0]} has another place"
    lost = {kind for _, kind, _ in arguments if kind.startswith("VAR_")}
    lost -= {parameter.kind.name for parameter in signature.parameters.values()}
    return f"it no longer takes {min(lost)}" if lost else None


@pytest.mark.parametrize(
    ("today", "is_fine"),
    [
        (lambda a, b=0, new=0, *, c=0: 0, True),
        (lambda a, b, *, c=0: 0, False),
        (lambda a, new=0, b=0, *, c=0: 0, False),
        (lambda a, renamed=0, *, c=0: 0, False),
        (lambda a, *, b=0, c=0: 0, False),
        (lambda a, b=0, *, c=0, new: 0, False),
        (lambda a, b=0: 0, False),
    ],
)
def test_a_changed_signature_is_noticed(today, is_fine):
    arguments = [
        ("a", "POSITIONAL_OR_KEYWORD", True),
        ("b", "POSITIONAL_OR_KEYWORD", False),
        ("c", "KEYWORD_ONLY", False),
    ]
    assert (call_problem(arguments, today) is None) == is_fine


@slow
def test_every_released_module_name_and_argument_resolves(facts):
    assert len(facts["modules"]) > 80 and "BuiltModel.check_fits" in facts["modules"]["trainer.built_model"]
    problems = []
    for module, names in facts["modules"].items():
        for name, arguments in [("__name__", None), *names.items()]:
            try:
                found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
                problem = None if arguments is None else call_problem(arguments, found)
            except (ImportError, AttributeError, TypeError) as error:
                problem = str(error)
            if problem:
                problems.append(f"{module}.{name}: {problem}")
    assert not problems, "\n".join(problems)


@slow
def test_every_released_command_runs_and_keeps_its_flags(facts):
    for module, flags in facts["flags"].items():
        # Only a new process shows that `python -m` follows an old path.
        text = (run if module in MODULES else call)(module, "--help").succeeded().text
        assert flags and set(flags) <= set(re.findall(r"--\w+", text)), module


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(CHECKOUT).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)


def test_nothing_of_ours_imports_an_old_path_or_the_wrappers():
    folders = ("benchmarks", "configs", "deploy/launcher", "docs", "pipeline", "shardline", "trainer")
    paths = [path for folder in folders for path in (CHECKOUT / folder).rglob("*.py")]
    assert len(paths) > 100
    found = []
    for path in paths:
        is_wrapper = path.is_relative_to(CHECKOUT / "shardline/compatibility")
        banned = tuple(f"{name}." for name in [*MODULES, *([] if is_wrapper else ["shardline.compatibility"])])
        found += [f"{path}: {name}" for name in imported_by(path) if f"{name}.".startswith(banned)]
    assert not found, "\n".join(found)
