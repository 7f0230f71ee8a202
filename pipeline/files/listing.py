"""Lists a folder on a disk. It follows links, as people assemble datasets from them, but not in circles."""

import os
from typing import NamedTuple

from configs.errors import InputError

Stamp = tuple[int, int, int]  # mtime_ns, ctime_ns and inode; in a bucket, the generation twice and 0.


class _Facts(NamedTuple):
    name: str  # Relative to the listed folder, with forward slashes.
    size: int
    checksum: str | None = None  # Most buckets give one for free.


class Entry(_Facts):
    """`stamp` changes whenever the file does, and also when it is only copied, so entries compare without it."""

    stamp: Stamp | None = None

    def __new__(cls, name: str, size: int, checksum: str | None = None, stamp: Stamp | None = None) -> "Entry":
        entry = tuple.__new__(cls, (name, size, checksum))
        entry.stamp = stamp
        return entry


class _CircleError(Exception):
    """A link leads back to the folder `args[0]`, which other links had left."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def list_local(folder: str, recursive: bool) -> list[Entry]:
    return _walk(folder, "", (os.path.realpath(folder),), recursive) if os.path.isdir(folder) else []


def _walk(folder: str, prefix: str, trail: tuple[str, ...], recursive: bool) -> list[Entry]:
    """`trail` holds the real paths of the folders from the listed one to this one."""
    entries, subfolders = _scan(folder, prefix)
    here = trail[-1]
    onward = []
    for item in subfolders if recursive else []:
        target = os.path.realpath(item.path) if item.is_symlink() else os.path.join(here, item.name)
        if not any(_holds(target, passed) for passed in trail):
            onward.append((item, target))
        elif target in trail and not _holds(target, here) and all(_holds(trail[0], passed) for passed in trail):
            # Following a -> b -> a at all would list b's files a second time, as if they were a's.
            raise _CircleError(target)
    for item, target in onward:
        try:
            entries += _walk(item.path, f"{prefix}{item.name}/", (*trail, target), recursive)
        except _CircleError as circle:
            if not (item.is_symlink() and _holds(circle.args[0], here)):
                raise
    return entries


def _scan(folder: str, prefix: str) -> tuple[list[Entry], list[os.DirEntry[str]]]:
    try:
        items = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Fix it, or move it out of the way.") from None
    entries, subfolders = [], []
    for item in items:
        try:
            if item.is_dir():
                subfolders.append(item)
            elif item.is_file() or not os.path.exists(item.path):
                found = item.stat()
                entries.append(Entry(prefix + item.name, found.st_size, None, stamp_of(found)))
        except OSError as error:
            # A link that is broken or leads to itself is listed, so that it is reported and not just missed.
            if item.is_symlink() or not isinstance(error, FileNotFoundError):
                entries.append(Entry(prefix + item.name, 0))
    return entries, subfolders


def _holds(folder: str, path: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
