"""Every flag and config key that a message names exists, and a hint suits the command that prints it."""

import ast
import functools
import importlib
import re
from unittest import mock

import pytest

from configs.loader import flatten, load_config
from configs.schema import Config
from configs.sections.models import UserModel, built_in_models
from configs.sections.training import Optimizer
from pipeline.console import command
from shardline.cli import COMMANDS
from tests.support.commands import CHECKOUT

FLAG = re.compile(r"(?<![\w-])--([a-z][a-z_]*)(?![\w-])")
KEY = re.compile(rf"(?<![\w./{{}}-])(?:{'|'.join(Config.model_fields)})\.[a-z][\w.]*\w(?![\w(/-])")
QUOTED = re.compile(r"`([^`]*)`")
WHOLE_COMMAND = re.compile(r"(?<=: )shardline [a-z-]+ --.*")  # To paste, at the end of a line.
OWN_COMMAND = re.compile(r"(?:shardline|python -m) ([\w.-]+)")
FILE_NAME = re.compile(r"\.(ckpt|json|md|onnx|py|csv|safetensors|txt|tflite|yaml)$")
HELPERS = ["trainer.running.inspection", "trainer.running.load_check"]
CHILDREN_OF_RUN = ["trainer.running.workflow._train_or_evaluate", "trainer.running.inspection._inspect"]
BEAMS_FLAGS = {"runner"}
OTHER_PROGRAMS_FLAGS = {"logdir"}  # TensorBoard's.
FILES = {
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("configs", "pipeline", "shardline", "trainer")
    for path in (CHECKOUT / package).rglob("*.py")
}


@functools.cache
def flags_of(module):
    with mock.patch.object(command, "run_command") as run_command:
        importlib.import_module(module).main([])
    return {
        *run_command.call_args.args[1],
        "help",
        *(BEAMS_FLAGS if run_command.call_args.kwargs.get("keep_unknown") else ()),
    }


@functools.cache
def tree(module):
    return ast.parse(FILES[module].read_text())


def texts(node):
    """Strings of several words, with {} for what an f-string fills in. Docstrings are for developers."""
    if isinstance(node, ast.JoinedStr):
        whole = "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        yield from [whole] if " " in whole else []
    elif isinstance(node, ast.Constant):
        yield from [node.value] if isinstance(node.value, str) and " " in node.value else []
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


@functools.cache
def definitions(module):
    """By name: a statement at the top of the module, or the dotted path that an import binds to that name."""
    imports = [node for node in ast.walk(tree(module)) if isinstance(node, ast.ImportFrom)]
    found = {name.asname or name.name: f"{node.module}.{name.name}" for node in imports for name in node.names}
    for node in tree(module).body:
        names = [getattr(node, "name", None), *(getattr(target, "id", None) for target in getattr(node, "targets", ()))]
        found |= dict.fromkeys(filter(None, names), node)
    return found


def reachable(*paths, except_through=None):
    """The functions, classes and constants that these lead to by name, each by its dotted path."""
    found, pending = {}, list(paths)
    while pending:
        module, _, name = (path := pending.pop()).rpartition(".")
        target = definitions(module).get(name) if module in FILES and path not in found else None
        if isinstance(target, str):
            pending += [target] if target != path else []  # A package's import of its own module.
        elif target and path != except_through:
            found[path] = target
            for node in ast.walk(target):
                if isinstance(node, ast.Name):
                    pending.append(f"{module}.{node.id}")
                elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                    owner = definitions(module).get(node.value.id)
                    pending += [f"{owner}.{node.attr}"] if isinstance(owner, str) else []
    return found


def unquoted_flags(text):
    """A sentence that quotes a command speaks of that command's flags."""
    text = WHOLE_COMMAND.sub("", text)
    return {flag for part in re.split(r"(?<=\.)\s", text) if "`" not in part for flag in FLAG.findall(part)}


def test_every_flag_in_a_message_exists_and_a_quoted_command_takes_its_flags():
    modules = {name: module for name, (module, _) in COMMANDS.items()}
    known = set().union(*map(flags_of, [*modules.values(), *HELPERS]), {"version"}, OTHER_PROGRAMS_FLAGS)
    wrong = []
    for module in FILES:
        for text in texts(tree(module)):
            wrong += [(module, flag) for flag in set(FLAG.findall(QUOTED.sub("", text))) - known]
            for quoted in filter(None, map(OWN_COMMAND.match, QUOTED.findall(text) + WHOLE_COMMAND.findall(text))):
                if quoted[1] not in ("COMMAND", "pip", "configs.reference"):
                    takes = flags_of(modules.get(quoted[1], quoted[1]))
                    wrong += [(module, quoted.string, flag) for flag in set(FLAG.findall(quoted.string)) - takes]
    assert not wrong, "\n".join(map(str, wrong))


def test_every_config_key_in_a_message_exists():
    known = {*flatten(load_config("times_table").model_dump()), "model.options"}
    known |= {f"model.{key}" for model in (*built_in_models().values(), UserModel) for key in model.model_fields}
    wrong = []
    for module in FILES:
        for key in (key for text in texts(tree(module)) for key in KEY.findall(text)):
            is_optimizers = key.startswith("optimizers.") and key.rpartition(".")[2] in Optimizer.model_fields
            is_known = any(f"{key}.".startswith(f"{one}.") or one.startswith(f"{key}.") for one in known)
            if not (is_known or is_optimizers or FILE_NAME.search(key)):
                wrong.append((module, key))
    assert not wrong, "\n".join(map(str, wrong))


NOT_CALLED = {"doctor": "trainer.running.training_data._prepare"}  # It opens only a dataset that is there.
# Where a command calls a definition but cannot come to the message: (command or None for any, definition, flag).
NOT_PRINTED = {
    # Its input is always given, and is no built-in source.
    ("predict", "pipeline.sources.source.locate", "source"),
    *(  # Image files go through no layout.
        ("predict", f"pipeline.sources.{path}", "config")
        for path in ("ignored_files.set_masks_aside", "label_columns.measurements", "layouts._why_none_fits")
    ),
    *(
        ("run", "trainer.running.request.Request", flag)
        for flag in ("mode", "input", "output_dir", "full_resolution", "data_dir")
    ),
    ("run", "pipeline.preparation.build._build", "data_dir"),  # It takes none of Beam's flags.
    *(("run", f"trainer.running.{path}", "model_dir") for path in ("request._check_model_dir", "inspection._inspect")),
    (None, "pipeline.release.registry.Registry", "rollback_to"),
    *((name, "configs.loader._read_yaml", "config") for name in ("versions", "clean")),  # The report reads presets.
    (None, "configs.loader.parse_override", "set"),
    (None, "configs.loader._override_value", "set"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_hint_names_only_flags_that_its_command_has(name):
    module = COMMANDS[name][0]
    takes, children = flags_of(module) | OTHER_PROGRAMS_FLAGS, CHILDREN_OF_RUN if name == "run" else []
    wrong = []
    for path, node in reachable(f"{module}.main", *children, except_through=NOT_CALLED.get(name)).items():
        for text in texts(node):
            flags = unquoted_flags(text) - takes
            wrong += [
                (path, flag, text) for flag in flags if not {(name, path, flag), (None, path, flag)} & NOT_PRINTED
            ]
    assert not wrong, "\n".join(map(str, wrong))
