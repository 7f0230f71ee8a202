"""Turns the text of --source into files."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import posixpath
import stat
import time
from collections.abc import Callable

from configs.addresses import is_url
from configs.errors import InputError, flag, suggest
from configs.schema import Config
from pipeline import tasks
from pipeline.files import checksums, storage
from pipeline.files.listing import Stamp, stamp_of
from pipeline.formats import recognition
from pipeline.sources import accounting, download, index
from pipeline.sources.corrections import Corrections
from pipeline.sources.index import Index
from pipeline.sources.items import EXCLUDED, ChangedError, Contents, SourceFile, is_clutter
from pipeline.sources.synthetic import SYNTHETIC

SMALL_FILE_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    files: list[SourceFile]
    digest: str  # Of names and contents, so a copy or a touch changes nothing.
    is_single_file: bool = False
    stamps: dict[str, Stamp | None] = dataclasses.field(default_factory=dict)  # By path, of files that are no images.
    index: Index | None = None  # If the source is one. It is the first of `files`, and the others are what it names.
    containers: dict[str, "Source"] = dataclasses.field(default_factory=dict)  # What it names a part of, by address.
    corrections: Corrections = Corrections()  # noqa: RUF009 (it is a tuple)
    outside: list[SourceFile] = dataclasses.field(default_factory=list)  # What those add, named by its whole path.

    @property
    def is_synthetic(self) -> bool:
        return self.name in SYNTHETIC

    def addresser(self) -> Callable[[str], str]:
        """From the name of a file or an example to where an index finds it. `#` leads into an archive or an array."""
        if self.index:
            return self.index.resolve

        def is_outside(name: str) -> bool:  # Corrections can add such a file.
            return name.startswith(("/", "gs://"))

        if self.name.startswith("builtin:") or self.is_single_file:
            start = f"{self.name if self.name.startswith('builtin:') else self.files[0].path}#"
            return lambda name: name if is_outside(name) else start + name
        names = {file.name for file in self.files}
        return lambda name: name if is_outside(name) else storage.join(self.name, name if name in names else f"#{name}")

    def check_at_rest(self, contents: Contents) -> None:
        """Archives and arrays are read in parts, so no checksum vouches for what was read of them."""
        for path in contents.streamed & self.stamps.keys():
            if not storage.is_remote(path) and _stamp(path) != self.stamps[path]:
                raise ChangedError.of(path, "it was written to or moved")


def locate(config: Config, outputs: tuple[str, ...] = (), *, may_be_index: bool = True) -> Source:
    """Finds, and if need be downloads, the source's files. Those inside the `outputs` folders are not its own."""
    name = config.data.source
    max_bytes = config.limits.max_unpacked_gigabytes * 1e9
    if not name:
        raise InputError(f"The config {config.name} has no data of its own. Pass yours with {flag('source')}=DIR.")
    if name in SYNTHETIC:
        return Source(name, [], name)
    if name in download.PUBLIC:
        paths = download.fetch_public(name, max_bytes)
    elif name.startswith("builtin:"):
        raise InputError(f"There is no source {name}. {suggest(name, [*SYNTHETIC, *download.PUBLIC])}")
    elif is_url(name):
        paths = [download.fetch(download.Download(name), max_bytes)]
    elif storage.is_file(storage.normalize(name)):
        paths = [storage.normalize(name)]
    else:
        return _locate_folder(storage.normalize(name), outputs, accounting.excluder(config.data))
    stamps, files = {path: _stamp(path) for path in paths}, list(map(_locate_file, paths))
    if may_be_index and not (is_url(name) or name in download.PUBLIC) and index.is_index(files[0], config.data):
        return _locate_index(files[0], config)
    return Source(name, files, _digest(files), len(files) == 1, stamps)


def _locate_index(file: SourceFile, config: Config) -> Source:
    table = index.load(file, config.data, tasks.of_kind(config.data.kind).truth)
    is_excluded = accounting.excluder(config.data, posixpath.dirname(posixpath.commonprefix([*table.paths()])))
    listed_at, containers = time.time_ns(), dict[str, Source]()
    listing = functools.cache(lambda folder: {own.name: own for own in storage.list_files(folder, recursive=False)})

    def describe(path: str) -> storage.Entry | None:
        if storage.is_remote(path):
            return listing(posixpath.dirname(path)).get(posixpath.basename(path))
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISREG((found := os.stat(path)).st_mode):
                return storage.Entry(path, found.st_size, stamp=stamp_of(found))
        return None

    @functools.cache
    def is_container(place: str) -> bool:
        if place.startswith("builtin:") or place.endswith("/"):
            return place.startswith(("builtin:", "gs://")) or os.path.isdir(place)
        return describe(place) is not None

    files, entries, paths = [], [], []
    for cell in dict.fromkeys(table.paths()):
        path = table.resolve(cell)
        places = (path[:end] for end, letter in enumerate(path if "#" in path else "") if letter == "#")
        if not (entry := describe(path) or describe(path := path.replace("\\", "/"))):
            path = table.resolve(cell)
        if is_excluded(cell):
            files.append(SourceFile(cell, path, EXCLUDED))
        elif entry:
            entries.append(storage.Entry(cell, entry.size, entry.checksum, entry.stamp))
            paths.append(path)
        elif (place := next(filter(is_container, places), None)) is None:
            files.append(SourceFile(cell, path))
        elif place not in containers:
            containers[place] = locate(config.with_data(source=place, include=None, exclude=None), may_be_index=False)
    found = checksums.of_entries(file.path, entries, paths, listed_at)
    files = [file, *map(SourceFile, (entry.name for entry in entries), paths, found), *files]
    digest = _digest([*files, *(SourceFile("", "", own.digest) for own in containers.values())])
    stamps = {path: stamp for own in containers.values() for path, stamp in own.stamps.items()}
    return Source(file.path, files, digest, stamps=stamps, index=table, containers=containers)


def _locate_file(path: str) -> SourceFile:
    entry, listed_at = storage.Entry(posixpath.basename(path), 0), time.time_ns()
    if not storage.is_remote(path) and (found := os.stat(path)).st_size > SMALL_FILE_BYTES:
        entry = storage.Entry(entry.name, found.st_size, stamp=stamp_of(found))
    return SourceFile(entry.name, path, checksums.of_entries(path, [entry], [path], listed_at)[0])


def _locate_folder(folder: str, outputs: tuple[str, ...], is_excluded: Callable[[str], bool]) -> Source:
    if folder in outputs:
        raise InputError(f"{folder} is both the source and where the results go. Choose another folder for them.")
    ours = (*outputs, checksums.folder())
    inner = tuple(f"{output.removeprefix(f'{folder}/')}/" for output in ours if output.startswith(f"{folder}/"))
    listed_at = time.time_ns()
    entries = [e for e in storage.list_files(folder) if not is_clutter(e.name) and not e.name.startswith(inner)]
    if not entries:
        problem = "is empty" if os.path.isdir(folder) else "does not exist"
        raise InputError(f"The source {folder} {problem}. Pass a folder, an archive or a URL with {flag('source')}.")
    entries = [storage.Entry(entry.name, 0, EXCLUDED) if is_excluded(entry.name) else entry for entry in entries]
    start = storage.join(folder, "")
    paths = [start + entry.name for entry in entries]
    found = checksums.of_entries(folder, entries, paths, listed_at)
    suffixes = tuple(recognition.SUFFIXES)
    stamps = {start + entry.name: entry.stamp for entry in entries if not entry.name.lower().endswith(suffixes)}
    files = list(map(SourceFile, (entry.name for entry in entries), paths, found))
    return Source(folder, files, _digest(files), stamps=stamps)


def _stamp(path: str) -> Stamp | None:
    with contextlib.suppress(OSError):
        return stamp_of(os.stat(path))
    return None


def _digest(files: list[SourceFile]) -> str:
    lines = "".join(f"{file.name}\0{file.checksum or 'unreadable'}\n" for file in files)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()
