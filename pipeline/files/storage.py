"""Files on a disk or in a bucket, behind one set of functions. A reader never sees half of a write."""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from configs.errors import InputError
from pipeline.files import buckets
from pipeline.files.listing import Entry, list_local

PARTIAL_SUFFIX = ".partial"
# How a mount such as Drive, gcsfuse or NFS says that it has no locks, or cannot sync a folder.
UNSUPPORTED = (errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def normalize(path: str) -> str:
    """An absolute local path or a gs:// one, with no trailing slash."""
    if is_remote(path):
        return path.rstrip("/")
    if "://" in path or path.startswith("gs:/"):
        raise InputError(f"{path} is neither a local path nor gs://bucket/path. Use one of those.")
    return os.path.abspath(os.path.expanduser(path))


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def is_file(path: str) -> bool:
    return buckets.describe(path) is not None if is_remote(path) else os.path.isfile(path)


def read_bytes(path: str, start: int = 0, length: int | None = None) -> bytes:
    """Raises FileNotFoundError for a missing file, in a bucket too."""
    if is_remote(path):
        return buckets.read(path, start, length)
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(length)


def write_bytes(path: str, content: bytes, *, durable: bool = True) -> None:
    """`durable=False` skips the wait for the disk, for files that a crash makes worthless anyway."""
    write_parts(path, [content], durable=durable)


def write_parts(path: str, parts: Iterable[Any], *, durable: bool = True) -> None:
    """`write_bytes` of several buffers, which a disk takes with no copy."""
    if is_remote(path):
        buckets.write(path, b"".join(parts))
    else:
        with _replacing(path, durable) as file:
            file.writelines(parts)


def update(path: str, change: Callable[[bytes], bytes]) -> None:
    """Replaces a file with `change` of its content, which is empty at first. No other process's update is lost."""
    if is_remote(path):
        buckets.update(path, change)
        return
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    with open(os.path.join(folder, f".{os.path.basename(path)}.lock"), "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        write_bytes(os.path.realpath(path), change(read_bytes(path) if is_file(path) else b""))


def read_json(path: str, *, newest_version: int, hint: str) -> dict[str, Any] | None:
    """One of our versioned JSON files, or None if it is absent. `cure` says what to do if it is corrupt."""
    try:
        document = json.loads(read_bytes(path))
        version = int(document["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is corrupt, or was not written by Shardline. {hint}") from None
    if version > newest_version:
        raise InputError(f"{path} has format version {version}, from a later release. Upgrade Shardline.")
    return dict(document)


def write_json(path: str, document: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def copy_in(local_file: str, path: str) -> None:
    if is_remote(path):
        buckets.write(path, Path(local_file))
    else:
        with open(local_file, "rb") as source, _replacing(path, durable=True) as file:
            shutil.copyfileobj(source, file, 2**22)


def move_in(local_file: str, path: str, *, durable: bool = True) -> None:
    """Moves a file from a `staging_folder` into place."""
    if is_remote(path):
        copy_in(local_file, path)
        os.remove(local_file)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if durable:
        _sync(local_file)
    os.replace(local_file, path)
    if durable:
        _sync(os.path.dirname(path))


def fetch(path: str, scratch: str) -> str:
    """A local path with the file's content: the file itself, or a download into `scratch`."""
    if not is_remote(path):
        return path
    local_file = os.path.join(scratch, posixpath.basename(path))
    os.makedirs(scratch, exist_ok=True)
    buckets.download(path, local_file)
    return local_file


@contextlib.contextmanager
def staging_folder(destination: str) -> Iterator[str]:
    """A temporary local folder, on the same disk as `destination` when that is local."""
    parent = None if is_remote(destination) else destination
    if parent:
        os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=PARTIAL_SUFFIX, dir=parent) as folder:
        yield folder


@contextlib.contextmanager
def scratch_folder(folder: str) -> Iterator[str]:
    """An empty local folder for a job's files. It is `folder` itself, unless that is in a bucket.

    Workers on a shared disk then see it, and /tmp's size is no limit.
    """
    if is_remote(folder):
        with tempfile.TemporaryDirectory(prefix="shardline-") as temporary:
            yield temporary
        return
    remove_tree(folder)
    os.makedirs(folder)
    try:
        yield folder
    finally:
        remove_tree(folder)


def list_files(folder: str, *, recursive: bool = True) -> list[Entry]:
    """The files under a folder, sorted by name; none if it doesn't exist."""
    if is_remote(folder):
        return sorted(buckets.list_objects(folder, recursive))
    return sorted(list_local(folder, recursive), key=lambda entry: entry.name)


def checksum(path: str) -> str:
    """MD5, because buckets already hold it. It detects change and guards nothing."""
    if is_remote(path):
        found = buckets.describe(path)
        if found is None:
            raise FileNotFoundError(path)
        return found[1]
    return file_digest(path, "md5")


def has_checksum(content: bytes, expected: str | None) -> bool:
    """Whether `checksum` could have given `expected` for this content. A bucket may know a CRC32C only, or neither."""
    if expected is None or expected.startswith("generation-"):
        return expected is not None
    digest = google_crc32c.Checksum(content) if len(expected) == 8 else hashlib.md5(content, usedforsecurity=False)
    return bool(digest.digest().hex() == expected)


def file_digest(local_file: str, algorithm: str) -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(local_file, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        (buckets.remove if is_remote(path) else os.remove)(path)


def remove_tree(folder: str) -> None:
    if is_remote(folder):
        for entry in list_files(folder):
            remove(join(folder, entry.name))
    else:
        shutil.rmtree(folder, ignore_errors=True)


def remove_partial_files(folder: str) -> None:
    """Clears what a killed writer left. Call it only while holding the folder's lock."""
    if not is_remote(folder):
        for path in Path(folder).rglob(f".*{PARTIAL_SUFFIX}"):
            (remove_tree if path.is_dir() else remove)(str(path))


def check_writable(folder: str) -> None:
    """Fails in seconds if nothing could be written there, and leaves nothing behind."""
    if is_remote(folder):
        buckets.check_writable(join(folder, f".probe-{uuid.uuid4().hex}"))
        return
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose a folder you can write to.") from None


@contextlib.contextmanager
def _replacing(path: str, durable: bool) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path) or "."
    partial = os.path.join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
        move_in(partial, path, durable=durable)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Free disk space or fix the permissions, then run again."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)
