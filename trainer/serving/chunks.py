"""The unit of prediction: some neighbouring files, and what became of them."""

import itertools
import os
import posixpath
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from pipeline.fields import Field
from pipeline.sources.items import SourceFile

LEAST_FILES, MOST_FILES = 32, 256
CUT_CHANCE = 96  # One name in so many ends a chunk.


class Chunk(NamedTuple):
    files: list[SourceFile]
    results: dict[tuple[str, str], str]  # The file for each spatial output and input's name.


class Done(BaseModel):
    count: int  # Of files, with those that failed.
    header: str = ""
    lines: str = ""  # Of predictions.csv.
    written: dict[str, int] = {}  # The bytes of each file, by its name in the output folder.
    failures: list[tuple[str, str]] = []  # A name and a reason.
    may_change: bool = False  # A file could not even be opened, and may be another time.
    notes: dict[str, int] = {}
    measured: list[dict[str, list[float]]] = []  # A sample, for drift.


def split(files: list[SourceFile], outputs: Mapping[str, Field]) -> Iterator[Chunk]:
    """A chunk ends where a name says, so that adding or removing a file leaves the other chunks as they were."""
    names = {file.name for file in files}
    taken: dict[str, set[str]] = {output: set() for output in outputs}
    chunk = Chunk([], {})
    for file in files:
        chunk.files.append(file)
        for output, given in taken.items():
            name = outputs[output].file_name(file.name)
            longer = (file.name + ".png" * count for count in itertools.count(1))
            while name != file.name and (name in names or name in given):  # a.jpg gives way to a.png: a.jpg.png.
                name = next(longer)
            if name != file.name:
                given.add(name)
            chunk.results[output, file.name] = posixpath.join(output, name) if len(outputs) > 1 else name
        if len(chunk.files) == MOST_FILES or (len(chunk.files) >= LEAST_FILES and not lot(file.name) % CUT_CHANCE):
            yield chunk
            chunk = Chunk([], {})
    if chunk.files:
        yield chunk


def lot(name: str) -> int:
    """A number that is as good as random, and always the same."""
    return zlib.crc32(os.fsencode(name))
