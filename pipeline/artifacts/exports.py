"""Folders of numbered SavedModels, as TensorFlow Serving reads them: model_dir/export and root/serving."""

import contextlib
import hashlib
import importlib.util
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from typing import Any

from configs.errors import InputError
from configs.loader import build_config
from configs.schema import Config
from pipeline.console.command import log
from pipeline.fields import Field
from pipeline.files import storage
from pipeline.schema import Schema

FORMAT_VERSION = 1
GRAPH = "saved_model.pb"
DESCRIPTION = "assets.extra/shardline.json"
LINEAGE = "assets.extra/lineage.json"
MODEL_CARD = "assets.extra/model_card.md"
DATA_PROFILE = "assets.extra/data_profile.json"
OUT_OF_FOLD = "assets.extra/out_of_fold.npz"
ADDED_BY_PUSHING = (LINEAGE, MODEL_CARD, DATA_PROFILE, OUT_OF_FOLD)
SAMPLE_REQUEST = "assets.extra/sample_request.json"
PROBABILITIES = "probabilities"
FULL_RESOLUTION = "full_resolution"  # The signature that runs an image at its own size.
MAX_NETWORK_PIXELS = 2048 * 2048  # What a network is given at once, which bounds its memory.
HINT = "Delete its folder, then run the command that made it again."
# TVM compiles the LiteRT file, but TensorFlow writes that by itself.
FORMAT_MODULES = {
    "saved_model": (),
    "onnx": ("onnx", "onnxruntime", "tf2onnx"),
    "tflite": ("ai_edge_litert",),
    "tvm": ("tvm", "tflite"),
}


def check_formats(formats: Iterable[str]) -> None:
    for name in formats:
        if not all(map(importlib.util.find_spec, FORMAT_MODULES[name])):
            raise InputError(
                f"The {name} format needs the {name} extra. Run `pip install '.[{name}]'` in the checkout."
            )
        if name == "tvm" and not any(map(shutil.which, ("g++", "gcc", "clang++", "clang", "c++", "cc"))):
            raise InputError("The tvm format links its library with a C compiler. Install gcc or clang.")


def numbers(parent: str) -> list[int]:
    """The finished versions, oldest first."""
    return sorted(number for number, is_finished in _all_numbers(parent).items() if is_finished)


def latest(parent: str) -> str | None:
    finished = numbers(parent)
    return storage.join(parent, str(finished[-1])) if finished else None


def of_run(model_dir: str) -> list[dict[str, Any]]:
    """The descriptions of a run's exports, oldest first."""
    parent = storage.join(model_dir, "export")
    return [found for number in numbers(parent) if (found := describe(storage.join(parent, str(number))))]


def describe(folder: str) -> dict[str, Any]:
    return storage.read_json(storage.join(folder, DESCRIPTION), newest_version=FORMAT_VERSION, hint=HINT) or {}


def schema_and_config(folder: str, overrides: Iterable[str] = ()) -> tuple[Schema, Config]:
    description = describe(folder)
    if not {"schema", "config"} <= description.keys():
        raise InputError(f"{folder} was not exported by Shardline: it has no {DESCRIPTION}.")
    return Schema.from_json(description["schema"]), build_config(description["config"], overrides)


def outputs(folder: str, schema: Schema) -> dict[str, Field]:
    """Without their shapes. 0.1.0 listed none, and each of its models but the classifiers output an image."""
    kinds = describe(folder).get("outputs", {"output": "picture"})
    return {name: schema.output(kind) for name, kind in kinds.items()}


def content_digest(folder: str) -> str:
    """Equal for an export and a true copy of it. A bucket's listing gives it with no download."""
    entries = [entry for entry in storage.list_files(folder) if entry.name not in ADDED_BY_PUSHING]
    checksums = {entry.name: entry.checksum or storage.checksum(storage.join(folder, entry.name)) for entry in entries}
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()


def corruption(folder: str) -> str | None:
    """How an export differs from the checksums in its description. The first release's have none to differ from."""
    try:
        description = describe(folder)
    except InputError:
        json_file = storage.read_bytes(storage.join(folder, DESCRIPTION))
        with contextlib.suppress(ValueError, TypeError, KeyError):
            if json.loads(json_file)["format_version"] > FORMAT_VERSION:
                raise
        return f"{DESCRIPTION} cannot be read"
    if not description:
        return f"{DESCRIPTION} is missing"
    with tempfile.TemporaryDirectory() as scratch:
        for name, checksum in description.get("files", {}).items():
            try:
                if storage.file_digest(storage.fetch(storage.join(folder, name), scratch), "sha256") != checksum:
                    return f"{name} has changed since it was exported"
            except FileNotFoundError:
                return f"{name} is missing"
    return None


def discard_corrupt(parent: str) -> None:
    """Of a run's own exports, which its checkpoints can give again."""
    while (folder := latest(parent)) and (found := corruption(folder)):
        discard(folder, found)


def discard(folder: str, reason: str) -> None:
    log.warning("The export %s is corrupt (%s), so it is made again.", folder, reason)
    storage.remove(storage.join(folder, GRAPH))
    storage.remove_tree(folder)


def publish(local_folder: str, parent: str, *, staging_parent: str) -> str:
    """Copies a folder in as the next version. `staging_parent` is on the same disk, and out of readers' sight."""
    existing = _all_numbers(parent)
    folder = storage.join(parent, str(max(existing, default=0) + 1))
    if storage.is_remote(parent) or not _appears_whole(local_folder, folder, staging_parent):
        copy_graph_last(local_folder, folder)
        for number in (number for number, is_finished in existing.items() if not is_finished):
            storage.remove_tree(storage.join(parent, str(number)))
    return folder


def _appears_whole(local_folder: str, folder: str, staging_parent: str) -> bool:
    """Copies a folder in by one rename. False on a mount that, like a bucket, cannot rename a folder."""
    parent = os.path.dirname(folder)
    os.makedirs(parent, exist_ok=True)
    with storage.staging_folder(staging_parent) as staging:
        copy = os.path.join(staging, "model")
        copy_graph_last(local_folder, copy)
        with contextlib.suppress(OSError):  # Some mounts have no modes.
            os.chmod(copy, os.stat(parent).st_mode)
        try:
            os.rename(copy, folder)
        except OSError:
            if storage.is_file(storage.join(folder, GRAPH)):
                raise InputError(f"Another job wrote {folder} at the same moment. Run again.") from None
            return False
    return True


def copy_graph_last(local_folder: str, folder: str) -> None:
    """The graph is what marks a version as finished."""
    for entry in sorted(storage.list_files(local_folder), key=lambda entry: entry.name == GRAPH):
        storage.copy_in(os.path.join(local_folder, entry.name), storage.join(folder, entry.name))


def mirror(folder: str, scratch: str) -> None:
    """Fills a local folder with links to a version's files, or with downloads of them."""
    for entry in storage.list_files(folder):
        local_file = os.path.join(scratch, entry.name)
        os.makedirs(os.path.dirname(local_file), exist_ok=True)
        fetched = storage.fetch(storage.join(folder, entry.name), os.path.dirname(local_file))
        if fetched != local_file:
            os.symlink(fetched, local_file)


def _all_numbers(parent: str) -> dict[int, bool]:
    matches = [match for entry in storage.list_files(parent) if (match := re.fullmatch(r"(\d+)/(.*)", entry.name))]
    return {int(match[1]): False for match in matches} | {int(match[1]): True for match in matches if match[2] == GRAPH}
