"""What a layout is shown of a source, and what it answers."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable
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
    is_near: bool = False  # It doesn't fit, but the source seems meant for it.


@dataclasses.dataclass
class Survey:
    config: Config
    scratch: str
    files: list[SourceFile] = dataclasses.field(default_factory=list)
    pictures: list[Picture] = dataclasses.field(default_factory=list)
    findings: dict[str, Finding] = dataclasses.field(default_factory=dict)  # Of the layouts asked so far.
    notes: list[str] = dataclasses.field(default_factory=list)
    streamed: set[str] = dataclasses.field(default_factory=set)  # The paths that `local` was asked for.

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

    def text(self, file: SourceFile, most_bytes: int) -> str:
        encoding = self.data.text_encoding or "UTF-8"
        try:
            content = file.read(most_bytes + 1)
            if len(content) > most_bytes:
                raise InputError(f"{file.name} is over {most_bytes // 2**20} MB. Keep only its names and labels.")
            return content.decode(encoding).removeprefix("\ufeff")
        except OSError as error:
            raise InputError(f"{file.name} cannot be opened ({error.strerror}). Fix or remove it.") from None
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"{file.name}, line {line}, is not {encoding} text. Save it as UTF-8, or name its encoding in "
                "data.text_encoding, such as cp1252, shift_jis or utf-16."
            ) from None
