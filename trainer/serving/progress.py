"""output_dir/.progress: the finished chunks of a prediction. It goes once every file has been predicted."""

import contextlib
import hashlib
import json
import os

from pipeline.files import storage
from trainer.serving.chunks import Chunk, Done

FORMAT_VERSION = 2  # It is part of each key, so a chunk of another version is predicted again.
FOLDER = ".progress"


def key_of(chunk: Chunk, *settings: object) -> str:
    """Equal only for the same files, through the same model in the same way."""
    files = [(file.name, file.checksum) for file in chunk.files]
    parts = [FORMAT_VERSION, settings, files, sorted(chunk.results.items())]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def folder(output_dir: str) -> str:
    return storage.join(output_dir, FOLDER)


def finished_keys(output_dir: str) -> set[str]:
    return {entry.name for entry in storage.list_files(_path(output_dir, "").rstrip("/"))}


def write(output_dir: str, key: str, done: Done) -> None:
    document = {"format_version": FORMAT_VERSION, **done.model_dump()}
    storage.write_bytes(_path(output_dir, key), json.dumps(document).encode(), durable=False)


def read(output_dir: str, key: str) -> Done:
    return Done.model_validate(json.loads(storage.read_bytes(_path(output_dir, key))))


def keep_if_whole(output_dir: str, key: str) -> bool:
    """Nothing waits for the disk, so a machine that lost power may have kept a chunk's record and not its files.

    A bucket keeps all that it has acknowledged.
    """
    with contextlib.suppress(ValueError, OSError):
        done = read(output_dir, key)
        sizes = () if storage.is_remote(output_dir) else done.written.items()
        if not done.may_change and all(os.path.getsize(os.path.join(output_dir, name)) == size for name, size in sizes):
            return True
    storage.remove(_path(output_dir, key))
    return False


def _path(output_dir: str, key: str) -> str:
    return storage.join(folder(output_dir), "done", key)
