"""Cached, resumable downloads, and the addresses of the public datasets."""

import hashlib
import os
import posixpath
import time
import urllib.parse
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from configs.errors import InputError, flag
from pipeline.console.command import log
from pipeline.files import locks, storage
from pipeline.files.cache import cache_folder

ATTEMPTS_WITHOUT_PROGRESS = 3
CONNECT_SECONDS, READ_SECONDS = 4, 60


class Download(NamedTuple):
    url: str
    sha256: str | None = None


class PublicDataset(NamedTuple):
    downloads: tuple[Download, ...]
    counts: dict[str, int] | None = None  # The check for a file with no published checksum.


_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_CIFAR = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_FACADES = Download("http://efrosgans.eecs.berkeley.edu/pix2pix/datasets/facades.tar.gz")
PUBLIC = {
    "builtin:mnist": PublicDataset(tuple(Download(_MNIST + name, sha256) for name, sha256 in _MNIST_FILES.items())),
    "builtin:cifar10": PublicDataset((_CIFAR,)),
    "builtin:facades": PublicDataset((_FACADES,), {"train": 400, "val": 100, "test": 106}),
}


def fetch_public(name: str, max_bytes: float) -> list[str]:
    """SHARDLINE_MIRROR names a server that holds the same file names."""
    mirror = os.environ.get("SHARDLINE_MIRROR", "").rstrip("/")
    return [
        fetch(Download(f"{mirror}/{posixpath.basename(url)}" if mirror else url, sha256), max_bytes)
        for url, sha256 in PUBLIC[name].downloads
    ]


def fetch(download: Download, max_bytes: float) -> str:
    """The path of the file in the cache."""
    name = posixpath.basename(urllib.parse.unquote(urllib.parse.urlsplit(download.url).path)).lstrip(".")
    folder = cache_folder() / (download.sha256 or hashlib.sha256(download.url.encode()).hexdigest())[:16]
    target = folder / (name or "download")
    with locks.own_folder(str(folder), wait=True):
        if target.exists() and _is_intact(target, download):
            log.info("Using the cached download %s", target)
            return str(target)
        unfinished = folder / ".unfinished"
        _transfer(download.url, unfinished, max_bytes)
        if not _is_intact(unfinished, download):
            unfinished.unlink()
            raise InputError(
                f"The file from {download.url} does not have the published SHA-256, so it was discarded. "
                f"Run the command again, or pass your own copy with {flag('source')}=PATH."
            )
        unfinished.replace(target)
    return str(target)


def _is_intact(file: Path, download: Download) -> bool:
    return download.sha256 is None or storage.file_digest(str(file), "sha256") == download.sha256


def _transfer(url: str, file: Path, max_bytes: float) -> None:
    import requests

    file.touch()
    failures, furthest = 0, file.stat().st_size
    while True:
        try:
            _continue_transfer(url, file, max_bytes)
            return
        except requests.RequestException as error:
            size = file.stat().st_size
            failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
            status = None if error.response is None else error.response.status_code
            is_final = status is not None and status < 500 and status not in (408, 429)
            if is_final or failures == ATTEMPTS_WITHOUT_PROGRESS:
                cause = f"HTTP {status}" if status else "no connection"
                if status in (400, 401, 403):
                    cause += "; a signed URL must be fresh and whole, and Shardline's own files hold no query"
                raise InputError(
                    f"Could not download {url} ({cause}). Run the command again to resume, "
                    f"or get the data another way and pass it with {flag('source')}=PATH."
                ) from None
            time.sleep(0.25 * failures)


def _continue_transfer(url: str, file: Path, max_bytes: float) -> None:
    import requests

    version = file.with_name(".version")
    have = file.stat().st_size
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version.exists() and version.read_text():  # A server whose file has changed then sends all of it.
            headers["If-Range"] = version.read_text()
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, READ_SECONDS)) as response:
        if response.status_code == 416 and have:
            file.write_bytes(b"")
            _continue_transfer(url, file, max_bytes)
            return
        response.raise_for_status()
        version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
        have = have if response.status_code == 206 else 0
        total = have + int(response.headers.get("Content-Length", 0))
        log.info("Downloading %s", url)
        bar = tqdm(total=total or None, initial=have, unit="B", unit_scale=True, leave=False, disable=None)
        with bar, open(file, "ab" if have else "wb") as output:
            for block in response.iter_content(2**16):
                if max(total, output.tell()) > max_bytes:
                    raise InputError(f"{url} is over {max_bytes / 1e9:g} GB. Raise limits.max_unpacked_gigabytes.")
                bar.update(output.write(block))
