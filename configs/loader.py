"""Turns a preset's name or a YAML file, plus overrides, into a checked Config."""

import codecs
import difflib
import io
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from configs import migrations, schema
from configs.errors import InputError, suggest
from configs.schema import Config
from configs.sections.models import registry
from configs.yaml_reader import CONTAINERS, check_depth, parse_yaml, text_keys

PRESETS = Path(__file__).parent / "presets"
DEFAULT_PRESET = "demo"
MAX_CONFIG_BYTES = 256 * 1024
# These have no value that means "none", so even `null` is a name.
NEVER_NULL = ("name", "data.source", "model.name")

Tree = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_config(name: str, overrides: Iterable[str] = ()) -> Config:
    """Loads a preset or a YAML file, then applies `dotted.key=value` overrides in order."""
    return build_config(read_tree(name), overrides)


def build_config(tree: Tree, overrides: Iterable[str] = ()) -> Config:
    tree = migrations.config(tree)
    for override in overrides:
        tree = merge(tree, _anchor_paths(parse_override(override), Path.cwd()))
    _check_names(tree)
    try:
        config = Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_describe(error)) from None
    _check_consistency(config)
    return config


def read_tree(name: str, folder: Path = Path(), children: tuple[Path, ...] = ()) -> Tree:
    """The values of one config, laid over those of its `base`."""
    path = PRESETS / f"{name}.yaml" if name in preset_names() else folder / os.path.expanduser(name)
    if "://" in name:
        raise InputError(f"This command cannot read the config {name} where it lies. Copy it to this machine.")
    if not os.path.isfile(path):
        raise InputError(f"The config {name!r} is neither a preset nor a file. {suggest(name, preset_names())}")
    path = path.resolve()
    if path in children:
        raise InputError(f"{path} is its own base. Point `base` at a preset or at another file.")
    tree = migrations.config(_anchor_paths(_read_yaml(path), path.parent))
    base = tree.pop("base", None)
    inherited = read_tree(str(base), path.parent, (*children, path)) if base else {}
    return merge(inherited, {"name": path.stem, **tree})


def parse_override(override: str) -> Tree:
    key, equals, text = override.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"--set={override} is not of the form dotted.key=value, as in --set=train.log_every=10.")
    key = key.strip()
    check_depth(key.count("."), "A key of --set")
    return _nest(key, _override_value(key, text))


def merge(base: Tree, layer: Tree) -> Tree:
    """Lays `layer` over `base`, key by key. Naming another model drops the options of the old one."""
    if _model_name(layer) is not None and _without_place(_model_name(layer)) != _without_place(_model_name(base)):
        replaced = {"model", "optimizers"} & layer.keys()
        base = {key: value for key, value in base.items() if key not in replaced}
    return _overlay(base, layer)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """The leaves of a tree, by dotted key."""
    leaves: Tree = {}
    for key, value in tree.items():
        is_branch = isinstance(value, dict) and value
        leaves.update(flatten(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value})
    return leaves


def as_yaml(config: Config, *, brief: bool = False) -> str:
    """A file that needs no base, and loads as this very config. `brief` omits today's defaults."""
    tree = {"format_version": config.format_version, **config.model_dump(mode="json", exclude_defaults=brief)}
    tree["model"] = {"name": config.model.name, **tree["model"]}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width = sys.maxsize  # A path stays on its line.
    yaml.dump(tree, text)
    return text.getvalue()


def _overlay(base: Tree, layer: Tree) -> Tree:
    merged = dict(base)
    for key, value in layer.items():
        below = merged.get(key)
        merged[key] = _overlay(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged


def _nest(dotted_key: str, value: Any) -> Tree:
    first, _, rest = dotted_key.partition(".")
    return {first: _nest(rest, value) if rest else value}


def _model_name(tree: Tree) -> Any:
    return tree["model"].get("name") if isinstance(tree.get("model"), dict) else None


def _without_place(model_name: Any) -> tuple[str, str]:
    """A model's file and class. It is the same model when its file has moved, or is named as a module."""
    module, _, class_name = str(model_name).rpartition(":")
    return Path(module).stem if module.endswith(".py") else module.rpartition(".")[2], class_name


def _override_value(key: str, text: str) -> Any:
    kind = text_keys().get(key)
    if kind and key not in NEVER_NULL and text in ("", "null"):
        return None
    if kind and False in kind and text.lower() == "false":
        return False
    is_quoted = key not in NEVER_NULL and re.fullmatch(r"""(['"]).*\1""", text)
    if kind and not is_quoted and not (kind & CONTAINERS and text.lstrip().startswith(("[", "{"))):
        # A path, a name or a pattern is text, whatever YAML would make of its `#`, `:` or brackets.
        return text if str in kind else [word.strip() for word in text.split(",")]
    try:
        return parse_yaml(text, f"The value of --set={key}", key)
    except YAMLError:
        return text


def _read_yaml(path: Path) -> Tree:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over {MAX_CONFIG_BYTES // 1024} KB, too large for a config. Check --config.")
    content = path.read_bytes()
    try:
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        tree = parse_yaml(content.decode("utf-16" if is_wide else "utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}," if mark else str(path)
        problem = getattr(error, "problem", None) or error
        raise InputError(f"{where} is not valid YAML: {problem}. Fix it; indent with spaces, not tabs.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no `key: value` lines. Start it with, for example, `base: pairs`.")
    result: Tree = {}
    for key, value in tree.items():
        check_depth(str(key).count("."), f"A key in {path}")
        if value is not None:  # A section whose lines are all commented out.
            result = _overlay(result, _nest(str(key), value))
    return result


def _anchor_paths(tree: Tree, folder: Path) -> Tree:
    """Makes a source, a model file and a folder of weights absolute, so that a saved run finds them from any folder."""
    source = tree["data"].get("source") if isinstance(tree.get("data"), dict) else None
    if isinstance(source, str) and source and "://" not in source and not source.startswith("builtin:"):
        tree = _overlay(tree, _nest("data.source", os.path.abspath(folder / os.path.expanduser(source))))
    for section, key in (("model", "backbone"), ("evaluate", "kid_backbone")):
        backbone = tree[section].get(key) if isinstance(tree.get(section), dict) else None
        if isinstance(backbone, str) and backbone and "://" not in backbone:
            place = os.path.abspath(folder / os.path.expanduser(backbone))
            if os.path.isdir(place) or backbone.startswith((".", "~")):  # Otherwise it is a name on the hub.
                tree = _overlay(tree, _nest(f"{section}.{key}", place))
    module, _, class_name = str(_model_name(tree)).rpartition(":")
    if module:
        file = folder / (module if module.endswith(".py") else f"{module}.py")
        if module.endswith(".py") or os.path.isfile(file):
            tree = _overlay(tree, _nest("model.name", f"{os.path.abspath(file)}:{class_name}"))
    return tree


def _known_keys(tree: Tree) -> Iterator[str]:
    model = schema.model_section(_model_name(tree))
    given = tree.get("optimizers")
    for name, field in Config.model_fields.items():
        section = model if name == "model" else field.annotation
        if name == "optimizers":
            for optimizer in model.optimizer_names or (given if isinstance(given, dict) else ()):
                yield from (f"optimizers.{optimizer}.{key}" for key in schema.Optimizer.model_fields)
        elif isinstance(section, type) and issubclass(section, schema.Section):
            yield from (f"{name}.{key}" for key in section.model_fields)
        else:
            yield name


def _check_names(tree: Tree) -> None:
    version = tree.get("format_version", schema.FORMAT_VERSION)
    if isinstance(version, int) and version > schema.FORMAT_VERSION:
        raise InputError(f"The config has format_version {version}, from a later release. Upgrade Shardline.")
    name = _model_name(tree)
    if name is None:
        raise InputError("The config names no model. Add `base: <preset>`, or set model.name.")
    if ":" not in str(name) and str(name) not in schema.built_in_models():
        raise InputError(
            f"model.name={name} is not a built-in model. {suggest(str(name), schema.built_in_models())} "
            "Name your own as file.py:Class or package.module:Class."
        )
    known = list(_known_keys(tree))
    for key in flatten(tree):
        if key == "optimizers" or any(f"{a}.".startswith(f"{b}.") for k in known for a, b in ((k, key), (key, k))):
            continue
        # A right word in the wrong section is as common as a typo.
        same_word = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
        nearest = difflib.get_close_matches(key, same_word or known, n=1, cutoff=0)[0]
        raise InputError(f"The config key {key} does not exist. Did you mean {nearest}?")


def _describe(error: ValidationError) -> str:
    problem = error.errors()[0]
    # Pydantic adds the branches of a union to the location; keys are plain identifiers.
    key = ".".join(part for part in map(str, problem["loc"]) if part.isidentifier())
    brief = reprlib.Repr()
    brief.maxstring = 200
    return f"The config key {key} cannot be {brief.repr(problem['input'])}. {problem['msg']}."


def _check_consistency(config: Config) -> None:
    model, data = config.model, config.data
    if data.kind not in (kinds := dict.fromkeys(task.kind for task in registry().TASKS)):
        raise InputError(f"The config key data.kind cannot be {data.kind!r}. {suggest(data.kind, kinds)}")
    if (task := registry().of_model(model.name)) and task.kind != data.kind:
        raise InputError(f"The model {model.name} trains on {task.kind}. Set data.kind={task.kind}.")
    height, width = data.height_width
    if problem := model.size_problem(height, width):
        raise InputError(f"data.size is {height}x{width}, but {problem}. Change data.size or the model.")
    for name in model.optimizer_names or ():
        if name not in config.optimizers:
            raise InputError(f"The model {model.name} needs an optimizer. Set optimizers.{name}.learning_rate.")
