"""Files' checksums, remembered between runs so that an unchanged source costs little more than its listing.

A checksum is trusted while the file's size, mtime, ctime and inode stay the same. No program can set a ctime, so an
edit that restores the size and the mtime still shows.
"""

import contextlib
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from configs.errors import InputError
from pipeline.files import storage
from pipeline.files.cache import cache_folder

FORMAT_VERSION = 1
# File systems' clocks tick as rarely as every two seconds, so a file this fresh may change again under the same times.
SETTLING_NANOSECONDS = 2 * 10**9
FILES_PER_TASK = 64


def folder() -> str:
    return os.path.join(cache_folder(), "sources")


def _recall(key: str) -> Any:
    """What `_remember` stored. A damaged file, or another release's, is only a miss."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        document = json.loads(storage.read_bytes(_path(key)))
        if document["format_version"] == FORMAT_VERSION:
            return document["value"]
    return None


def _remember(key: str, value: Any) -> None:
    with contextlib.suppress(InputError):  # A cache that cannot be written costs only time.
        content = json.dumps({"format_version": FORMAT_VERSION, "value": value})
        storage.write_bytes(_path(key), content.encode(), durable=False)


def of_entries(place: str, entries: list[storage.Entry], paths: list[str], listed_at: int) -> list[str | None]:
    """None for a file that cannot be read. `listed_at` is the time in nanoseconds before the entries were listed."""
    stamps = [entry.stamp and f"{entry.size} {entry.stamp[0]} {entry.stamp[1]} {entry.stamp[2]}" for entry in entries]
    known = _recall(f"checksums of {place}") if any(stamps) else None
    known = known if isinstance(known, dict) else {}
    # The name is part of the key, because some mounted drives give every file the same inode.
    keys = [stamp and f"{stamp} {entry.name}" for entry, stamp in zip(entries, stamps, strict=True)]
    checksums = [entry.checksum or known.get(key) for entry, key in zip(entries, keys, strict=True)]
    missing = [number for number, checksum in enumerate(checksums) if checksum is None]

    def compute(first: int) -> None:
        for number in missing[first : first + FILES_PER_TASK]:
            with contextlib.suppress(OSError):  # The job reports the file when it fails to read it.
                checksums[number] = storage.checksum(paths[number])

    if not missing:
        return checksums
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(compute, range(0, len(missing), FILES_PER_TASK)))
    settled = {
        key: checksum
        for entry, key, checksum in zip(entries, keys, checksums, strict=True)
        if entry.stamp and checksum and (key in known or entry.stamp[1] < listed_at - SETTLING_NANOSECONDS)
    }
    if settled != known:
        _remember(f"checksums of {place}", settled)
    return checksums


def _path(key: str) -> str:
    return os.path.join(folder(), f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.json")
