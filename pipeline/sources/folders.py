"""A source's images, and the parts of their names."""

import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pipeline.files import storage
from pipeline.formats import recognition
from pipeline.sources.items import SourceFile

NEVER_IMAGES = {".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".db", ".ini", ".html", ".py", ".ipynb"}
Folder = tuple[str, ...]

_NUMBER = re.compile(r"\d+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")


class Picture(NamedTuple):
    file: SourceFile
    folder: Folder
    stem: str  # Its name, without the extension.

    @property
    def id(self) -> str:
        return "/".join((*self.folder, self.stem))


def select_images(files: Iterable[SourceFile]) -> list[SourceFile]:
    """Files named like images, and those whose first bytes give them away."""
    suffixes = {file: posixpath.splitext(file.name)[1].lower() for file in files}
    known = recognition.SUFFIXES | NEVER_IMAGES
    unsure = [file for file, suffix in suffixes.items() if suffix not in known]
    with ThreadPoolExecutor(8) as pool:
        found = {file for file, is_image in zip(unsure, pool.map(_holds_image, unsure), strict=True) if is_image}
    return [file for file, suffix in suffixes.items() if suffix in recognition.SUFFIXES or file in found]


def as_pictures(files: Iterable[SourceFile]) -> list[Picture]:
    folders: dict[Folder, Folder] = {}
    pictures = []
    for file in files:
        parts = name_parts(file)
        pictures.append(Picture(file, folders.setdefault(parts[:-1], parts[:-1]), parts[-1]))
    return pictures


def name_parts(file: SourceFile) -> tuple[str, ...]:
    """Its folders, and then its name without the extension."""
    name = plain_text(file.name)
    stem, suffix = posixpath.splitext(name)
    return tuple((stem if suffix[1:].isalnum() and not suffix[1:].isdigit() else name).split("/"))


def plain_text(text: str) -> str:
    # macOS stores accents decomposed, and old archives hold names that are not UTF-8 at all.
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def words(name: str) -> list[str]:
    """The words of seg_train, trainLabels, JPEGImages or test1, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def natural_order(name: str) -> str:
    """A sorting key that puts 2 before 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name)


def shared_depth(paths: Iterable[Folder]) -> int:
    """How many leading folders all the paths have in common."""
    levels = zip(*set(paths), strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


def children_of(folders: Iterable[Folder]) -> dict[Folder, set[str]]:
    """The names of the folders in each folder."""
    children: dict[Folder, set[str]] = {}
    for folder in folders:
        for depth, name in enumerate(folder):
            children.setdefault(folder[:depth], set()).add(name)
    return children


def show_folder(folder: Folder) -> str:
    return f"{'/'.join(folder)}/" if folder else "the top folder"


def some(names: Iterable[str], most: int = 4) -> str:
    """A few of the names, for a message."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def _holds_image(file: SourceFile) -> bool:
    try:
        return recognition.looks_like_image(storage.read_bytes(file.path, 0, 16))
    except OSError:  # If it could be read when it was listed, whoever reads it next reports it.
        return file.checksum is not None
