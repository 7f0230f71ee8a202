"""Lets a config lie in a bucket, as the best one of a search there does."""

import hashlib
import posixpath

from configs.errors import InputError
from configs.loader import DEFAULT_PRESET, MAX_CONFIG_BYTES
from pipeline.files import storage
from pipeline.files.cache import cache_folder


def local_name(name: str | None) -> str:
    """What the loader takes for the value of --config: itself, the default preset, or a bucket's file in the cache."""
    if not (name and storage.is_remote(name)):
        return name or DEFAULT_PRESET
    try:
        content = storage.read_bytes(name, 0, MAX_CONFIG_BYTES + 1)  # Enough for the loader to refuse a larger one.
    except FileNotFoundError:
        raise InputError(f"The config {name} does not exist. Check its address.") from None
    path = str(cache_folder() / "configs-v1" / hashlib.sha256(content).hexdigest()[:32] / posixpath.basename(name))
    storage.write_bytes(path, content)
    return path
