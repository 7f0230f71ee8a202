"""Files' checksums, remembered between runs so that an unchanged folder costs little more than its listing.

A checksum is trusted while the file's size, mtime, ctime and inode stay the same. No program can set a ctime, so an
edit that restores the size and the mtime still shows.
"""

import contextlib
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

from configs.errors import InputError
from pipeline.files import storage
from pipeline.files.cache import cache_folder
from pipeline.files.documents import Document

# File systems' clocks tick as rarely as every two seconds, so a file this fresh may change again under the same times.
SETTLING_NANOSECONDS = 2 * 10**9
FILES_PER_TASK = 64


class _Known(Document):
    value: dict = {}


def folder() -> str:
    return os.path.join(cache_folder(), "sources")


def of_entries(
    place: str, entries: list[storage.Entry], paths: list[str], listed_at: int, kind: str = "md5"
) -> list[str | None]:
    """None for a file that cannot be read. `listed_at` is the time in nanoseconds before the entries were listed."""
    # The name is part of the key, because some mounted drives give every file the same inode.
    keys = [entry.stamp and f"{entry.size} {' '.join(map(str, entry.stamp))} {entry.name}" for entry in entries]
    name, known = f"{hashlib.sha256(os.fsencode(f'{kind} of {place}')).hexdigest()[:32]}.json", {}
    with contextlib.suppress(InputError, OSError):  # A corrupt file, or another release's, is only a miss.
        known = (_Known.load(folder(), name) or _Known()).value
    checksums = [entry.checksum or known.get(key) for entry, key in zip(entries, keys, strict=True)]
    missing = [number for number, checksum in enumerate(checksums) if checksum is None]

    def compute(first: int) -> None:
        for number in missing[first : first + FILES_PER_TASK]:
            with contextlib.suppress(OSError):  # The job reports the file when it fails to read it.
                path = paths[number]
                checksums[number] = storage.checksum(path) if kind == "md5" else storage.file_digest(path, kind)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(compute, range(0, len(missing), FILES_PER_TASK)))
    settled = {
        key: checksum
        for entry, key, checksum in zip(entries, keys, checksums, strict=True)
        if missing and entry.stamp and checksum and (key in known or entry.stamp[1] < listed_at - SETTLING_NANOSECONDS)
    }
    if missing and settled != known:
        with contextlib.suppress(InputError):  # A cache that cannot be written costs only time.
            _Known(value=settled).save(folder(), name)
    return checksums
