"""The layout of files that already hold numbers: IDX, CIFAR-10's batches, .npz, and CSV of pixels."""

import functools
import re
from collections.abc import Callable, Iterator

from configs.errors import InputError
from configs.schema import Config
from pipeline.sources import arrays, cifar, pixel_csv
from pipeline.sources.folders import some
from pipeline.sources.items import ArrayBlock, Contents, SourceFile
from pipeline.sources.survey import Finding, Survey

NPZ_NAME = re.compile(r"\.npz$", re.IGNORECASE)
Reader = Callable[[list[SourceFile], Config], Iterator[ArrayBlock]]


def is_unmistakable(file: SourceFile) -> bool:
    """Beside such a file, a stray image doesn't make the source a folder of images."""
    name = file.name.rpartition("/")[2]
    return bool(arrays.IDX_NAME.search(name) or cifar.BATCH_NAME.search(name))


def examine(survey: Survey) -> Finding | None:
    if batches := survey.named(cifar.BATCH_NAME):
        return Finding(f"{batches[0].name} is CIFAR-10's", read=functools.partial(_read_cifar, batches, survey))
    readers: dict[re.Pattern[str], Reader] = {arrays.IDX_NAME: arrays.read_idx}
    if survey.data.layout == "arrays" or not (survey.pictures or "tfrecords" in survey.findings):
        readers |= {NPZ_NAME: arrays.read_npz, pixel_csv.CSV_NAME: pixel_csv.read_csv}
    for name, reader in readers.items():
        if files := survey.named(name):
            return Finding(f"{files[0].name} may hold pixels", read=functools.partial(_read, reader, files, survey))
    return None


def _read_cifar(batches: list[SourceFile], survey: Survey) -> Contents:
    classes = cifar.read_classes(list(map(survey.local, survey.named(re.compile(r"^batches\.meta")))))
    blocks = cifar.read_batches(list(map(survey.local, batches)), len(classes))
    return Contents(blocks=blocks, classes=_renamed(classes, survey), reading="CIFAR-10's batches")


def _read(reader: Reader, files: list[SourceFile], survey: Survey) -> Contents:
    classes = _renamed(tuple(map(str, range(survey.data.label_count))), survey)
    reading = f"pixels and labels from {some(file.name for file in files)}"
    return Contents(blocks=reader(list(map(survey.local, files)), survey.config), classes=classes, reading=reading)


def _renamed(classes: tuple[str, ...], survey: Survey) -> tuple[str, ...]:
    given = survey.data.classes or classes
    if len(given) != len(classes):
        raise InputError(f"data.classes has {len(given)} names for {len(classes)} labels. Fix it, or data.label_count.")
    return given
