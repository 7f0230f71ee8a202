"""Turns the text of --source into files, and reads what they hold."""

import contextlib
import dataclasses
import hashlib
import os
import posixpath
import time

from configs.addresses import is_url
from configs.errors import InputError, flag, suggest
from configs.schema import Config
from pipeline.files import checksums, storage
from pipeline.files.listing import Stamp, stamp_of
from pipeline.formats import recognition
from pipeline.sources import archives, download
from pipeline.sources.items import ChangedError, Contents, SourceFile, is_clutter
from pipeline.sources.layouts import read_layout
from pipeline.sources.survey import Survey
from pipeline.sources.synthetic import SYNTHETIC

SMALL_FILE_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    files: list[SourceFile]
    digest: str  # Of names and contents, so a copy or a touch changes nothing.
    is_single_file: bool = False
    stamps: dict[str, Stamp | None] = dataclasses.field(default_factory=dict)  # By path, of files that are no images.

    @property
    def is_synthetic(self) -> bool:
        return self.name in SYNTHETIC

    def check_at_rest(self, contents: Contents) -> None:
        """Archives and arrays are read in parts, so no checksum vouches for what was read of them."""
        for path in contents.streamed & self.stamps.keys():
            if not storage.is_remote(path) and _stamp(path) != self.stamps[path]:
                raise ChangedError.of(path, "it was written to or moved")


def locate(config: Config, outputs: tuple[str, ...] = ()) -> Source:
    """Finds, and if need be downloads, the source's files. Those inside the `outputs` folders are not its own."""
    name = config.data.source
    max_bytes = config.limits.max_unpacked_gigabytes * 1e9
    if not name:
        raise InputError(f"The config {config.name} has no data of its own. Pass yours with --source=DIR.")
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
        return _locate_folder(storage.normalize(name), outputs)
    stamps, files = {path: _stamp(path) for path in paths}, list(map(_locate_file, paths))
    return Source(name, files, _digest(files), len(files) == 1, stamps)


def read_contents(source: Source, config: Config, scratch: str) -> Contents:
    """`scratch` is a local folder for unpacked files, which must last as long as the contents are used."""
    kind = config.data.kind
    if source.is_synthetic:
        own_kind, blocks = SYNTHETIC[source.name]
        if own_kind != kind:
            raise InputError(
                f"{source.name} holds {own_kind}, but the config needs {kind}. Pass another {flag('source')}."
            )
        return Contents(blocks=blocks(), reading=f"synthetic examples from {source.name}")
    survey = Survey(config, scratch, source.files)
    if not survey.task.layouts:
        raise InputError(f"The config {config.name} makes its own data. Leave --source out.")
    if source.is_single_file:
        survey.files = [survey.local(source.files[0])]
        if archives.is_archive(path := survey.files[0].path):
            max_bytes, folder = config.limits.max_unpacked_gigabytes * 1e9, os.path.join(scratch, "unpacked")
            survey.files = archives.unpack(path, folder, max_bytes, config.data.text_encoding, survey.doubt)
    return dataclasses.replace(read_layout(survey, source.name), streamed=survey.streamed)


def _locate_file(path: str) -> SourceFile:
    entry, listed_at = storage.Entry(posixpath.basename(path), 0), time.time_ns()
    if not storage.is_remote(path) and (found := os.stat(path)).st_size > SMALL_FILE_BYTES:
        entry = storage.Entry(entry.name, found.st_size, stamp=stamp_of(found))
    return SourceFile(entry.name, path, checksums.of_entries(path, [entry], [path], listed_at)[0])


def _locate_folder(folder: str, outputs: tuple[str, ...]) -> Source:
    if folder in outputs:
        raise InputError(f"{folder} is both the source and where the results go. Choose another folder for them.")
    ours = (*outputs, checksums.folder())
    inner = tuple(f"{output.removeprefix(f'{folder}/')}/" for output in ours if output.startswith(f"{folder}/"))
    listed_at = time.time_ns()
    entries = [e for e in storage.list_files(folder) if not is_clutter(e.name) and not e.name.startswith(inner)]
    if not entries:
        problem = "is empty" if os.path.isdir(folder) else "does not exist"
        raise InputError(f"The source {folder} {problem}. Pass a folder, an archive or a URL with {flag('source')}.")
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
