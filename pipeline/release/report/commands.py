"""The report's commands. They hold all that they need, so that they work in any folder."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from configs.errors import InputError
from configs.loader import as_yaml, build_config, flatten, load_config, preset_names
from configs.schema import Config
from pipeline.files import storage

END = "END_OF_CONFIG"


def shardline(root: str, *words: str) -> str:
    """By its whole path, since a new terminal has no environment activated. A bucket is read from other machines."""
    script = shutil.which("shardline", path=os.path.dirname(sys.executable))
    program = ["shardline"] if storage.is_remote(root) else [script] if script else [sys.executable, "-m", "shardline"]
    return shlex.join([*program, *words])


def review(root: str) -> str:
    return shardline(root, "review", f"--root={root}")


def serve(root: str) -> str:
    return shardline(root, "serve", f"--export_dir={root}")


def roll_back(root: str, number: int) -> str:
    return shardline(root, "versions", f"--root={root}", f"--rollback_to={number}")


def run(
    root: str, config: Config, flags: Sequence[str], changes: Mapping[str, Any] | None = None, directory: str = ""
) -> str:
    """One line from a preset. Any other config is written out, since its file may be gone or changed by now."""
    overrides = [f"{key}={json.dumps(value)}" for key, value in (changes or {}).items()]
    config, ending = build_config(config.model_dump(mode="json"), overrides), [f"--root={root}", *flags]
    words = as_preset(config)
    call = " ".join([shardline(root, "run"), shlex.join(words) if words else '--config="$config"', shlex.join(ending)])
    module = config.model.name.rpartition(":")[0]
    if directory and module and not module.endswith(".py"):  # It may be found only from where the run began.
        call = f"(cd {shlex.quote(directory)} && {call})"
    if words:
        return call
    return "\n".join(["config=$(mktemp)", f"cat > \"$config\" <<'{END}'", as_yaml(config, brief=True) + END, call])


def as_preset(config: Config) -> list[str] | None:
    """The flags that give this very config from a preset: that of its name, or else the nearest of its model."""
    names = [name for name in preset_names() if name == config.name] or [
        name for name in preset_names() if load_config(name).model.name == config.model.name
    ]
    return min(filter(None, (_from_preset(config, name) for name in names)), key=len, default=None)


def _from_preset(config: Config, name: str) -> list[str] | None:
    own, preset = (flatten(one.model_dump(mode="json")) for one in (config, load_config(name)))
    overrides = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in own.items()
        if key not in preset or preset[key] != value
    ]
    try:
        if load_config(name, overrides) != config:
            return None
    except InputError:  # Such as a class name with a dot in a threshold's key.
        return None
    words = (f"--set={override}".replace("--set=data.source=", "--source=", 1) for override in overrides)
    return [f"--config={name}", *words]
