"""Prints the reference of config keys, from the schema and its docstrings.

python -m configs.reference > docs/keys.md
"""

import ast
import collections
import inspect
import itertools
import json
import re

from pydantic import BaseModel

from configs.schema import Config
from configs.sections.models import UserModel, built_in_models
from configs.sections.training import Optimizer

HEAD = """# Keys

<!-- Made by `python -m configs.reference > docs/keys.md`. Edit the docstrings in the schema. -->

Set one with `--set=section.key=value`, or in a [config file](config.md). These are the schema's defaults, and
[presets](../configs/presets) change many. A blank default is unset, or is found from the data."""


def reference() -> str:
    sections = {
        name: type(own.default) for name, own in Config.model_fields.items() if isinstance(own.default, BaseModel)
    }
    parts = [HEAD, _table(_rows(Config, ""))]
    for name, section in (sections | {"optimizers": Optimizer}).items():
        parts += [f"## {name}", _table(_rows(section, "optimizers.NAME." if section is Optimizer else f"{name}."))]
    models = built_in_models() | {"your own": UserModel}
    users = collections.defaultdict(list)  # Models that share a key share its row.
    for name, section in models.items():
        for row in _rows(section, "model."):
            users[row].append(name)
    rows = [(*row, "all" if len(names) == len(models) else ", ".join(names)) for row, names in users.items()]
    named = [
        (name, ", ".join(own.optimizer_names or ()))
        for name, own in models.items()
        if len(own.optimizer_names or ()) > 1
    ]
    parts += ["`NAME` is `main`, except in these models:", _table(named, ("Model", "Optimizers"))]
    return "\n\n".join([*parts, "## model", _table(rows, ("Key", "Default", "Meaning", "Models"))])


def _rows(section: type[BaseModel], prefix: str) -> list[tuple[str, ...]]:
    texts = {}
    for owner in (own for own in reversed(section.__mro__) if issubclass(own, BaseModel) and own is not BaseModel):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for key, text in itertools.pairwise(definition.body):  # type: ignore[attr-defined]
            if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                texts[ast.unparse(key.target)] = ast.literal_eval(text.value)
    keys = {name: own for name, own in section.model_fields.items() if section is not Config or name in texts}
    return [
        (f"`{prefix}{name}`", "" if own.is_required() else _shown(own.default), texts[name])
        for name, own in keys.items()
    ]


def _shown(value: object) -> str:
    if value is None or value in ((), {}):
        return ""
    text = f"{value:.3g}" if isinstance(value, float) else json.dumps(value, separators=(",", ":"))
    return "`" + re.sub(r'"|@\w+', "", text) + "`"  # A backbone is shown without its pinned commit.


def _table(
    rows: list[tuple[str, ...]] | list[tuple[str, str]], titles: tuple[str, ...] = ("Key", "Default", "Meaning")
) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


if __name__ == "__main__":
    print(reference())
