"""What a layout is shown of a source, and what it answers."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from configs.errors import InputError
from configs.schema import Config
from configs.sections.data import Data
from pipeline import tasks
from pipeline.files import storage
from pipeline.sources.folders import Picture
from pipeline.sources.items import ChangedError, Contents, SourceFile
from pipeline.tasks.base import Task


class Finding(NamedTuple):
    """Whether a layout fits, and why."""

    seen: str
    hint: str = ""  # What would make it fit.
    read: Callable[[], Contents] | None = None  # None where it doesn't fit.
    pairs: Sequence[tuple[SourceFile, SourceFile]] = ()  # Some inputs with what may be their targets.
    is_near: bool = False  # It doesn't fit, but the source seems meant for it.
    is_sure: bool = True  # False where it was only the last reading left.
    rank: int = 0  # Among presets, a higher one wins. Below 0, the source is read so only on request.


@dataclasses.dataclass
class Survey:
    config: Config
    scratch: str
    files: list[SourceFile] = dataclasses.field(default_factory=list)
    pictures: list[Picture] = dataclasses.field(default_factory=list)
    findings: dict[str, Finding] = dataclasses.field(default_factory=dict)  # Of the layouts asked so far.
    notes: list[str] = dataclasses.field(default_factory=list)
    streamed: set[str] = dataclasses.field(default_factory=set)  # The paths that `local` was asked for.
    excluded: list[SourceFile] = dataclasses.field(default_factory=list)
    used: set[str] = dataclasses.field(default_factory=set)  # The names of files that are accounted for, images apart.
    masks: list[Picture] = dataclasses.field(default_factory=list)  # Of defects. They are not among `pictures`.
    more_labels: dict[Picture, str] = dataclasses.field(default_factory=dict)  # From a table, outside class folders.

    @property
    def data(self) -> Data:
        return self.config.data

    @property
    def task(self) -> type[Task]:
        return tasks.of_kind(self.data.kind)

    def doubt(self, message: str) -> None:
        """The reading may be wrong. The message names the key that settles it."""
        if self.data.strict:
            raise InputError(message)
        self.notes.append(message)

    def named(self, pattern: re.Pattern[str]) -> list[SourceFile]:
        pictured = {picture.file.name for picture in self.pictures}
        return [file for file in self.files if file.name not in pictured and pattern.search(file.base_name)]

    def local(self, file: SourceFile) -> SourceFile:
        folder = os.path.join(self.scratch, hashlib.sha256(os.fsencode(file.path)).hexdigest()[:16])
        self.streamed.add(file.path)
        path = storage.fetch(file.path, folder)
        if path != file.path and len(file.checksum or "") == 32 and storage.checksum(path) != file.checksum:
            raise ChangedError.of(file.name, "its content is another")
        return file._replace(path=path)

    def save(self, name: str, content: bytes, folder: str) -> SourceFile:
        """A file that a layout has unpacked or drawn."""
        digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
        storage.write_bytes(path := os.path.join(self.scratch, folder, digest), content, durable=False)
        return SourceFile(name, path, digest)
