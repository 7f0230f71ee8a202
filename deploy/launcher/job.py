"""Checks the pipeline's flags before anything is rented, and works out what must be uploaded for them."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from absl import flags

from configs.addresses import is_url, without_secrets
from configs.errors import InputError
from configs.loader import DEFAULT_PRESET, preset_names
from configs.schema import Config, check_divides
from configs.user_code import model_file
from deploy.launcher import packages
from deploy.launcher.target import Target
from pipeline import run, tune
from pipeline.artifacts import pretrained
from pipeline.console import command
from pipeline.files import storage
from pipeline.files.cache import cache_folder
from pipeline.release import run_request
from pipeline.sources import index
from pipeline.sources.items import EXCLUDED
from pipeline.sources.source import Source, locate

FORMAT_VERSION = 1
PATH_KEYS = ("data.source=", "model.name=")


@dataclasses.dataclass(frozen=True)
class Job:
    name: str  # Of the cloud resource. The same flags give the same name, which is how a script reattaches.
    root: str
    description: dict[str, Any]  # For the agent.
    files: dict[str, str]  # Text, by its path in the machine's working folder.
    uploads: dict[str, str]  # The user's data and pretrained weights: local files, by their address in the bucket.


def plan_job(target: Target, arguments: list[str]) -> Job:
    is_search = arguments[:1] == ["tune"]
    values = (tune if is_search else run).define_flags()
    command.parse_flags(values, arguments[is_search:])
    config = run_request.config_from(values)
    if is_search:
        _check_search(tune.checked_space(values, config))
    check_divides(config.train.batch_size or 0, target.replicas)
    _check_device(target, values)
    folder = target.settings.folder
    root = storage.normalize(values.root or f"{folder}/runs/{config.name}")
    if not storage.is_remote(root):
        raise InputError(f"--root={values.root} would be deleted with the machine. Use gs://BUCKET/PATH, or omit it.")

    uploads: dict[str, str] = {}
    changed: dict[str, Any] = {"root": root}
    if source := source_address(config, folder, uploads, target.settings.dry_run):
        changed |= {"source": source, "set": [text for text in values.set if not text.startswith(PATH_KEYS[0])]}
    if is_search:
        changed["trials"] = values.trials  # Which also keeps its name apart from that of a run with the same flags.
    if target.device == "tpu":
        changed |= {"use_tpu": True, "tpu": "local"}
    if values.warm_start and not storage.is_remote(values.warm_start):
        raise InputError(f"The machine cannot read {values.warm_start}. Copy that run to a bucket, and name it there.")
    files = packages.requirement_files(target.requirements)
    if (values.config or DEFAULT_PRESET) not in preset_names() or ":" in config.model.name:
        files |= _own_files(config)
        changed |= {"config": "config.yaml", "set": [text for text in values.set if not text.startswith(PATH_KEYS)]}
    for role, backbone in pretrained.names_in(config).items():
        others = [text for text in changed.get("set", values.set) if not text.startswith(f"{role.key}=")]
        address = _backbone_address(backbone, role, folder, uploads, target.settings.dry_run)
        changed["set"] = [*others, f"{role.key}={address}"]
    given: dict[str, Any] = {name: values[name].value for name in sorted(values) if values[name].present} | changed
    passed_on = [f"--set={text}" for text in given.pop("set", ())]
    passed_on += [f"--search={text}" for text in given.pop("search", ())]
    passed_on += [_spell(name, value) for name, value in given.items() if value is not None]

    description = {
        "format_version": FORMAT_VERSION,
        "commands": [
            *([["trainer.doctor", "--use_gpu"]] if target.device == "gpu" else []),
            ["pipeline.tune" if is_search else "pipeline.run", *passed_on],
        ],
        "needs_current_stack": target.needs_current_stack,
        "reuses_system_packages": target.reuses_system_packages,
        "more_packages": [*packages.optional_packages(config), *target.flags.pip],
    }
    own_files = {name: text for name, text in files.items() if not name.startswith("requirements")}
    identity = json.dumps([target.kind, target.settings.project, target.settings.location, passed_on, own_files])
    slug = re.sub("[^a-z0-9]+", "-", config.name.lower())[:30].strip("-") or "job"
    return Job(
        f"shardline-{slug}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}", root, description, files, uploads
    )


def source_address(config: Config, folder: str, uploads: dict[str, str], dry_run: bool) -> str | None:
    """Where the machine finds the source, or None if that is where the config says. Local files go into `uploads`."""
    name = config.data.source
    if name and name.startswith("builtin:"):
        return None
    # A signed URL is downloaded here, so that its token reaches neither the bucket nor the job's description.
    if name and ((is_url(name) and name == without_secrets(name)) or (dry_run and storage.is_remote(name))):
        return name
    source = locate(config, outputs=(storage.normalize("runs"),))
    if storage.is_remote(source.name):
        return source.name
    address = f"{folder}/sources/{source.digest[:12]}"  # By content, so that a changed source is never mixed in.
    if source.index:
        return _index_address(source, address, uploads)
    uploads.update({f"{address}/{file.name}": file.path for file in source.files if os.access(file.path, os.R_OK)})
    return f"{address}/{source.files[0].name}" if source.is_single_file else address


def _index_address(source: Source, address: str, uploads: dict[str, str]) -> str:
    """The files that it names keep their whole paths below `address`, and a copy of the index names them there."""
    assert source.index is not None
    table, columns, resolve = source.index.table, source.index.columns, source.index.resolve
    files = [*source.files[1:], *(file for own in source.containers.values() for file in own.files)]
    paths = {os.path.normpath(file.path) for file in files if file.checksum not in (None, EXCLUDED)}
    uploads.update({address + path: path for path in paths if path.startswith("/")})
    places, found = {columns.get(title) for title in index.PATHS}, {file.name: file.path for file in source.files[1:]}

    def moved(cell: str) -> str:
        path = found.get(cell) or resolve(cell)
        return address + os.path.normpath(path) if path.startswith("/") else path

    rows = ([moved(cell) if cell and n in places else cell for n, cell in enumerate(row.cells)] for row in table.rows)
    storage.write_bytes(
        copy := str(cache_folder() / "indexes" / f"{source.digest[:32]}.csv"), index.to_csv(table.header, rows)
    )
    uploads[f"{address}/{index.NAME}"] = copy
    return f"{address}/{index.NAME}"


def _backbone_address(name: str, role: pretrained.Role, folder: str, uploads: dict[str, str], dry_run: bool) -> str:
    """The weights are fetched and checked here, so that a rented machine never waits for the hub."""
    if dry_run and storage.is_remote(name):
        return name
    weights = pretrained.find(name, role)
    if storage.is_remote(name):
        return name
    address = f"{folder}/backbones/{weights.digest[:12]}"
    uploads.update({f"{address}/{file}": os.path.join(weights.folder, file) for file in weights.files})
    return address


def _check_search(keys: Iterable[str]) -> None:
    if paths := [key for key in keys if key.endswith("backbone") or f"{key}=" in PATH_KEYS]:
        raise InputError(f"A launcher uploads one {paths[0]}, so it cannot search that key. Launch a job for each.")


def _check_device(target: Target, values: flags.FlagValues) -> None:
    if target.device != "tpu" and (values.use_tpu or values.tpu):
        raise InputError(f"A {target.kind} has no TPU. Remove --use_tpu and --tpu, or use deploy/tpu_vm.sh.")
    if values.engine == "estimator" and target.requirements == "tpu":
        raise InputError("TPUEstimator runs on v2 to v4 only. Remove --engine, or choose such a --tpu_type.")
    if values.engine == "estimator" and target.needs_current_stack:
        raise InputError(
            "Estimator needs TensorFlow 2.15, which has no kernels for this GPU. "
            "Remove --engine, or choose an A100 or older with --gpu."
        )


def _own_files(config: Config) -> dict[str, str]:
    """The config with its bases folded in, and a user's model with the files that it imports from beside it."""
    tree, files = config.model_dump(mode="json"), {}
    if ":" in config.model.name:
        file = model_file(config)
        if file is None:
            raise InputError(f"The file of the model {config.model.name} does not exist. Check model.name.")
        files = {f"model/{name}": text for name, text in packages.with_neighbours(Path(file)).items()}
        tree["model"]["name"] = f"model/{Path(file).name}:{config.model.name.rpartition(':')[2]}"
    if not str(tree["data"]["source"]).startswith("builtin:"):
        tree["data"]["source"] = None  # --source says where it now is.
    return {**files, "config.yaml": json.dumps(tree, ensure_ascii=False)}


def _spell(name: str, value: object) -> str:
    return f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
