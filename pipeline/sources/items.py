"""What every source reader hands to the job."""

import collections
import dataclasses
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.fields import spell_values
from pipeline.files import storage
from pipeline.formats.masks import Legend

BLOCK_BYTES = 8 * 2**20
MAX_TEXT_BYTES = 256 * 2**20
EXCLUDED = "excluded"  # In place of the checksum of a file that data.include or data.exclude leaves out.

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}
_CLUTTER = re.compile(r"/(?:\.|~\$|__MACOSX/|@eaDir/)")


class ChangedError(InputError):
    """A file is not as it was listed. What was read of it must not be stored under the listing's fingerprint."""

    @classmethod
    def of(cls, name: str, cause: str) -> "ChangedError":
        return cls(
            f"{name} changed while the source was being read ({cause}), so nothing was stored. "
            "Run the command again once the files are at rest."
        )


class SourceFile(NamedTuple):
    name: str  # As the user knows it: the path inside the folder or the archive.
    path: str  # Where its bytes can be read.
    checksum: str | None = None  # Of its content. Every file of an example has one, unless it is unreadable.

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.name)

    def read(self, most_bytes: int | None = None) -> bytes:
        """The content that was listed, or up to `most_bytes` of it. OSError if it could not be read then either."""
        try:
            content = storage.read_bytes(self.path, 0, most_bytes)
        except OSError as error:
            if self.checksum is None:
                raise
            raise ChangedError.of(self.name, error.strerror or "it is gone") from None
        if len(content) != most_bytes and not storage.has_checksum(content, self.checksum):
            raise ChangedError.of(self.name, "its content is another")
        return content

    def read_whole(self) -> bytes:
        """Of a table or another file of labels."""
        try:
            content = self.read(MAX_TEXT_BYTES + 1)
        except OSError as error:
            raise InputError(f"{self.name} cannot be opened ({error.strerror}). Fix or remove it.") from None
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{self.name} is over {MAX_TEXT_BYTES // 2**20} MB. Keep only its names and labels.")
        return content

    def text(self, encoding: str | None) -> str:
        content = self.read_whole()
        try:
            return content.decode(encoding or "UTF-8").removeprefix("\ufeff")
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"{self.name}, line {line}, is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding "
                "in data.text_encoding, such as cp1252, shift_jis or utf-16."
            ) from None

    def head(self, encoding: str | None) -> str:
        """Its start, to tell what it is about. What cannot be read is left for `text` to report."""
        try:
            return (
                self.read(2**20).decode(encoding or "utf-8", errors="replace").replace("\0", "").lstrip("\ufeff\ufffd")
            )
        except OSError:
            return ""


class Marks(NamedTuple):
    """An image's boxes, as its source gives them. They are placed once the image's size and orientation are known."""

    rows: tuple[tuple[float, ...], ...] = ()  # With the columns of pipeline.formats.boxes.
    size: tuple[int, int] | None = None  # The width and height that the source states: 1 and 1 for shares.
    is_upright: bool = True  # Otherwise only the size tells whether they follow the image's EXIF orientation.
    edits: tuple[tuple[float, ...], ...] = ()  # From corrections, in upright pixels. A class below 0 removes a box.


class FileExample(NamedTuple):
    """One image, one side-by-side pair, or the two files of a pair or of an image and its mask."""

    id: str
    split: str
    files: tuple[SourceFile, ...]
    label: int | None = None
    labels: tuple[int, ...] = ()  # In place of `label`, where some example has none or several.
    columns: tuple[tuple[str, str], ...] = ()  # The label table's other columns, by name.
    group: str | None = None  # Examples of one group stay in one split.
    legend: Legend = ()  # What the values of its mask mean, if the source says.
    value: tuple[float, ...] = ()  # In place of `label`, for regression.
    is_synthetic: bool = False  # It stands for its file with a made-up defect.
    marks: Marks | None = None  # `labels` then holds their classes.

    @property
    def classes(self) -> tuple[int, ...]:
        return self.labels if self.label is None else (self.label,)


class ArrayBlock(NamedTuple):
    """Examples that are already numbers. Each array has one row per example."""

    split: str
    arrays: dict[str, np.ndarray]


class Rejection(NamedTuple):
    name: str
    id: str
    split: str
    reason: str


@dataclasses.dataclass
class Contents:
    """A source holds `examples` in image files, or `blocks` that are read as they are needed."""

    examples: list[FileExample] = dataclasses.field(default_factory=list)
    blocks: Iterable[ArrayBlock] = ()
    picks: dict[str, FileExample] = dataclasses.field(
        default_factory=dict
    )  # If not all of `blocks`, by their ids there.
    classes: tuple[str, ...] = ()  # For regression, the targets' names.
    colours: tuple[tuple[int, ...], ...] = ()
    class_ids: tuple[int, ...] = ()
    rejected: list[Rejection] = dataclasses.field(default_factory=list)
    truth: str = ""  # The field of FileExample that holds the labels, which decides between a task's variants.
    reading: str = ""  # The layout that was taken, as the summary's first line.
    notes: list[str] = dataclasses.field(default_factory=list)  # Whole sentences, shown as warnings.
    unlabelled: list[SourceFile] = dataclasses.field(default_factory=list)  # Left out, and not counted as lost.
    lost: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # Rejections, by class.
    streamed: set[str] = dataclasses.field(default_factory=set)  # The paths of archives and arrays.
    corrected: dict[tuple[str, str], str] | None = None  # What corrections did, by split and id.

    def labels_of(self, example: FileExample) -> tuple[str, ...]:
        """Its classes' names, or its numbers as one text."""
        names = tuple(self.classes[label] for label in example.classes)
        return (spell_values(example.value, self.classes),) if example.value else names


def is_clutter(name: str) -> bool:
    """What operating systems and notebooks leave lying about."""
    return _CLUTTER.search(f"/{name}/") is not None


def split_in_name(name: str) -> str:
    """The split that a file's path mentions last, as in mnist_test.csv; train if it mentions none."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), "train")
