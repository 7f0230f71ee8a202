"""Tells the files that Shardline wrote from a user's own, which no command may overwrite."""

import hashlib
from collections.abc import Collection, Iterable
from typing import NoReturn

from configs.errors import InputError
from pipeline.files import storage

FOLDER = ".shardline"


def record(folder: str, local_files: Iterable[str]) -> None:
    """Notes the checksums of files that are about to be written. It comes first, so that a kill disowns none."""
    record_checksums(folder, map(storage.checksum, local_files))


def record_checksums(folder: str, checksums: Iterable[str]) -> None:
    if content := "\n".join(sorted(checksums)).encode():
        storage.write_bytes(storage.join(folder, FOLDER, hashlib.sha256(content).hexdigest()[:24]), content)


def check_recorded(folder: str, paths: Collection[str], flag: str) -> None:
    """Refuses unless each of these existing files is just as `record` saw it, so an edited result is kept too."""
    if path := unrecorded(folder, paths):
        refuse(path, flag)


def unrecorded(folder: str, paths: Collection[str]) -> str | None:
    notes = storage.join(folder, FOLDER)
    known = {hashlib.md5(usedforsecurity=False).hexdigest()}  # An empty file holds nothing to lose.
    for entry in storage.list_files(notes) if paths else ():
        known.update(storage.read_bytes(storage.join(notes, entry.name)).decode(errors="replace").split())
    return next((path for path in paths if storage.checksum(path) not in known), None)


def check_unused(folder: str, names: Iterable[str], flag: str) -> None:
    """For a folder that is about to become ours: none of these files, nor any in these subfolders, may exist."""
    for path in (storage.join(folder, name) for name in names):
        if storage.list_files(path.rstrip("/")) if path.endswith("/") else storage.is_file(path):
            refuse(path, flag)


def refuse(path: str, flag: str) -> NoReturn:
    raise InputError(
        f"{path} would be overwritten, and Shardline did not write it, or it was edited since. "
        f"Choose another {flag}, or move it away."
    )
