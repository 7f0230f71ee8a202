"""A backbone as its publisher saves it: config.json and safetensors, in a folder."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Collection
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from configs.errors import InputError
from pipeline.files import checksums, storage

CONFIG, PREPROCESSING = "config.json", "preprocessor_config.json"
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
EXAMPLES = "facebook/dinov2-small or timm/resnet18.a1_in1k"

Family = Literal["dinov2", "resnet"]
Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Pretrained:
    name: str  # As the config spells it.
    folder: str  # On this machine.
    digest: str  # SHA-256 over the weights and their settings, wherever they lie.
    files: tuple[str, ...]

    def settings(self, file: str = CONFIG) -> Settings:
        return read_settings(self.name, self.folder, file) if file in self.files else {}

    @property
    def family(self) -> Family:
        return family_of(self.name, self.settings())

    @property
    def weight_paths(self) -> list[str]:
        return [os.path.join(self.folder, file) for file in self.files if file.endswith(".safetensors")]


def open_folder(name: str, folder: str) -> Pretrained:
    return open_files(name, folder, files_in(name, folder))


def open_files(name: str, folder: str, files: tuple[str, ...]) -> Pretrained:
    """Checks that the weights in a local folder are whole."""
    found = Pretrained(name, folder, "", files)
    for path in found.weight_paths:
        try:
            with safe_open(path, "np"):
                pass
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"{path}, of the backbone {name}, is cut short or is not a safetensors file ({error}). "
                "Delete it and fetch it again; a git clone needs `git lfs pull`."
            ) from None
    now, listed = time.time_ns(), {entry.name: entry for entry in storage.list_files(folder, recursive=False)}
    paths = [os.path.join(folder, file) for file in files]
    digests = " ".join(map(str, checksums.of_entries(folder, [listed[file] for file in files], paths, now, "sha256")))
    return dataclasses.replace(found, digest=hashlib.sha256(digests.encode()).hexdigest())


def files_in(name: str, folder: str) -> tuple[str, ...]:
    present = [entry.name for entry in storage.list_files(folder, recursive=False) if entry.size]
    return needed_files(name, present, lambda file: read_settings(name, folder, file))


def needed_files(name: str, present: Collection[str], read: Callable[[str], Settings]) -> tuple[str, ...]:
    """Which of a folder's files make the backbone. It reads only the small ones, so a refusal comes at once."""
    if CONFIG not in present:
        raise InputError(f"The backbone {name} has no {CONFIG}. Name the folder that holds it and {WEIGHTS}.")
    family_of(name, read(CONFIG))
    small = [file for file in (CONFIG, PREPROCESSING) if file in present]
    weights = [WEIGHTS] if WEIGHTS in present else sorted(file for file in present if file.endswith(".safetensors"))
    if WEIGHTS not in present and SHARD_INDEX in present:
        shard_of = read(SHARD_INDEX).get("weight_map")
        if not shard_of or not isinstance(shard_of, dict):
            raise InputError(f"{SHARD_INDEX} of the backbone {name} lists no weights. Fetch it again.")
        shards = sorted(set(map(str, shard_of.values())))
        if missing := [shard for shard in shards if shard not in weights]:
            raise InputError(f"The backbone {name} lacks {missing[0]!r}, which {SHARD_INDEX} lists. Copy every shard.")
        return (*small, SHARD_INDEX, *shards)
    if not weights:
        raise InputError(
            f"The backbone {name} has no {WEIGHTS}, or an empty one. Shardline reads no .bin, .pth or .h5 weights; "
            "transformers' save_pretrained() writes them as safetensors."
        )
    if len(weights) > 1:
        raise InputError(
            f"The backbone {name} has {len(weights)} safetensors files and no {SHARD_INDEX}. "
            f"Add that file if they are shards, or rename the right one to {WEIGHTS}."
        )
    return (*small, *weights)


def family_of(name: str, settings: Settings) -> Family:
    """timm calls its kind `architecture`, and transformers `model_type`."""
    kind = str(settings.get("architecture") or settings.get("model_type"))
    if kind in ("dinov2", "dinov2_with_registers"):
        return "dinov2"
    if re.fullmatch(r"resnet\d*|wide_resnet\d+_2", kind):
        return "resnet"
    raise InputError(
        f"The backbone {name} is of the kind {kind!r}. Shardline reads DINOv2 as transformers saves it, and plain "
        f"ResNets from timm or transformers. Name one of those, such as {EXAMPLES}."
    )


def read_settings(name: str, folder: str, file: str) -> Settings:
    with contextlib.suppress(ValueError):
        settings = json.loads(storage.read_bytes(storage.join(folder, file)))
        if isinstance(settings, dict):
            return settings
    raise InputError(f"{storage.join(folder, file)}, of the backbone {name}, is not a JSON object. Fetch it again.")
