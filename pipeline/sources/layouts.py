"""Asks each layout whether it fits a source, and reads the source by the one that does."""

import collections
import posixpath
import re
from collections.abc import Callable

from configs.errors import InputError
from pipeline.console.command import printable
from pipeline.sources import (
    archives,
    array_files,
    class_folders,
    groups,
    ignored_files,
    name_labels,
    pair_layouts,
    table_labels,
    tfrecords,
)
from pipeline.sources.folders import as_pictures, select_images, show_folder, some
from pipeline.sources.items import Contents
from pipeline.sources.split_lists import apply_lists
from pipeline.sources.survey import Finding, Survey
from pipeline.sources.tables import read_table

# A layout answers None where the source has nothing of its kind. Later ones may look at what earlier ones found.
LAYOUTS: dict[str, Callable[[Survey], Finding | None]] = {
    "class_folders": class_folders.examine,
    "table": table_labels.examine,
    "names": name_labels.examine,
    "two_folders": pair_layouts.examine_two_folders,
    "marked_names": pair_layouts.examine_marked_names,
    "tfrecords": tfrecords.examine,
    "side_by_side": pair_layouts.examine_side_by_side,
    "arrays": array_files.examine,
}
WITHOUT_PICTURES = ("tfrecords", "arrays")
# Setting one of these keys also chooses its layout.
OWN_KEYS = {
    "names": ("label_pattern",),
    "table": ("label_table", "label_column"),
    "two_folders": ("input_folder", "target_folder"),
    "tfrecords": ("image_key", "label_key"),
}


def read_layout(survey: Survey, source_name: str) -> Contents:
    data = survey.data
    if "arrays" not in survey.task.layouts or data.layout or not any(map(array_files.is_unmistakable, survey.files)):
        survey.pictures = as_pictures(select_images(survey.files))
    ignored_files.note_unread_formats(survey)
    ignored_files.set_copies_aside(survey)
    if not survey.task.truth_type.is_spatial and data.layout != "class_folders":
        ignored_files.set_masks_aside(survey)
    for name in _allowed(survey):
        if (survey.pictures or name in WITHOUT_PICTURES) and (finding := LAYOUTS[name](survey)):
            survey.findings[name] = finding
    fits = {name: finding.read for name, finding in survey.findings.items() if finding.read}
    if len(fits) > 1:
        ways = "".join(f"\n  data.layout={name}: {printable(survey.findings[name].seen)}." for name in fits)
        raise InputError(f"{source_name} can be read in {len(fits)} ways. Choose one:{ways}")
    if not fits:
        raise InputError(_why_none_fits(survey, source_name))
    ((name, read),) = fits.items()
    contents = read()
    if contents.examples and name not in WITHOUT_PICTURES:
        if name != "table":
            table_labels.add_columns(contents, survey)
        apply_lists(contents, survey)
        if survey.task.truth_type.is_categorical and not contents.classes:
            contents.classes = _mask_classes(survey)
    groups.add_groups(contents, survey)
    if contents.unlabelled:
        where = some(show_folder(tuple(file.name.split("/")[:-1])) for file in contents.unlabelled)
        contents.reading += f"; {len(contents.unlabelled):,} unlabelled files in {where} left out"
    contents.notes = survey.notes + contents.notes
    return contents


def _allowed(survey: Survey) -> list[str]:
    data = survey.data
    possible = list(survey.task.layouts)
    chosen = {name: key for name, keys in OWN_KEYS.items() for key in keys if getattr(data, key)}
    chosen = {data.layout: "layout"} if data.layout else chosen
    for name, key in chosen.items():
        if name not in possible:
            raise InputError(f"data.{key} asks for the layout {name}, but {data.kind} come as {some(possible, 8)}.")
    return [name for name in possible if name in chosen] or possible


def _why_none_fits(survey: Survey, source_name: str) -> str:
    kind = survey.data.kind
    if not survey.findings and not survey.pictures:
        if "arrays" not in survey.task.layouts and array_files.examine(survey):
            return f"{source_name} holds labelled images, as the preset `images` takes them, and not {kind}."
        packed = [file.name for file in survey.files if file.name.lower().endswith(archives.SUFFIXES)]
        hint = f"Pass the archive {packed[0]} itself." if packed else "Pass a folder or an archive of images."
        kinds = collections.Counter(posixpath.splitext(file.name)[1].lower() for file in survey.files)
        seen = some(f"{count:,} {suffix or 'with no extension'}" for suffix, count in kinds.most_common())
        return f"The source {source_name} holds no images, but files: {seen}. {' '.join(survey.notes) or hint}"
    if not survey.findings:
        return f"{source_name} holds no files of the layout that the config asks for. Check data.layout."
    lines = sorted(survey.findings.items(), key=lambda item: not item[1].is_near)
    ways = [f"{name}: {finding.seen}. {finding.hint}".rstrip() for name, finding in lines] + survey.notes
    return f"No {survey.task.truth}s were found in {source_name}. The ways to give them:" + "".join(
        f"\n  {printable(way)}" for way in ways
    )


def _mask_classes(survey: Survey) -> tuple[str, ...]:
    """The names in Roboflow's _classes.csv, by pixel value."""
    for file in survey.named(re.compile(r"^_classes\.csv$")):
        table = read_table(file.name, survey.text(file, 2**20), str.isdecimal)
        if [title.lower() for title in table.header] == ["pixel value", "class"]:
            names = table.column(1)
            if table.column(0) == list(map(str, range(len(names)))) and len(set(names)) == len(names):
                return tuple(names)
    return ()
