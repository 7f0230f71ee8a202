"""An unchanged file is hashed once, and an edited one is always noticed."""

import hashlib
import os
import shutil
import time
from pathlib import Path

import pytest

from pipeline.files import checksums, storage
from pipeline.sources.source import locate
from tests.support.pictures import write
from tests.support.sources import configured, read_path

FILES = {"a/1.png": b"one", "b/2.png": b"two"}


@pytest.fixture
def hashed(monkeypatch):
    paths, checksum = [], storage.checksum
    monkeypatch.setattr(storage, "checksum", lambda path: paths.append(Path(path).name) or checksum(path))
    return paths


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(checksums, "SETTLING_NANOSECONDS", -(10**12))


def digest(source="source"):
    return locate(configured("images", source=source)).digest


def test_the_digest_is_the_first_releases():
    write("source", FILES)
    os.symlink("nowhere", "source/c.png")
    lines = [f"{name}\0{hashlib.md5(content).hexdigest()}\n" for name, content in FILES.items()]
    assert digest() == hashlib.sha256(f"{''.join(lines)}c.png\0unreadable\n".encode()).hexdigest()


def test_only_new_files_are_hashed(hashed, settled):
    write("source", FILES)
    assert digest() == digest()
    write("source", {"a/3.png": b"three"})
    digest()
    assert sorted(hashed) == ["1.png", "2.png", "3.png"]


def test_a_large_single_file_is_hashed_once(hashed, settled):
    write(".", {"large.zip": bytes(2**21)})
    assert (digest("large.zip"), hashed) == (digest("large.zip"), ["large.zip"])


@pytest.mark.parametrize("in_place", [True, False])
def test_an_edit_that_restores_size_and_mtime_is_noticed(in_place, settled):
    path = write("source", FILES) / "a/1.png"
    before, old = digest(), path.stat()
    time.sleep(0.02)  # Past a tick of the file system's clock, as `settled` skips that wait.
    edited = path if in_place else Path("new")
    edited.write_bytes(b"ONE")
    os.utime(edited, ns=(old.st_atime_ns, old.st_mtime_ns))
    edited.replace(path)
    assert digest() != before


def test_a_fresh_file_is_not_trusted_yet(hashed, monkeypatch):
    written = (write("source", FILES) / "a/1.png").stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: written + 10**9)
    assert digest() == digest()
    assert len(hashed) == 4


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format_version": 1, "value": 3}', b'{"format_version": 9}'])
def test_a_damaged_or_later_cache_is_only_a_miss(content, settled):
    write("source", FILES)
    before = digest()
    (cache,) = Path(checksums.folder()).iterdir()
    cache.write_bytes(content)
    assert digest() == before


@pytest.mark.parametrize("cache", ["source/cache", "source/a/1.png"])
def test_a_cache_inside_the_source_or_unwritable_changes_nothing(cache, settled, monkeypatch):
    write("source", FILES)
    before = digest()
    monkeypatch.setenv("SHARDLINE_CACHE", cache)
    assert digest() == digest() == before


def test_an_archives_members_have_the_checksums_of_the_files():
    folder = write("source", FILES)
    for source in (folder, shutil.make_archive("packed", "zip", folder)):
        found = [example.files[0].checksum for example in read_path(source).examples]
        assert found == [hashlib.md5(content).hexdigest() for content in FILES.values()]
