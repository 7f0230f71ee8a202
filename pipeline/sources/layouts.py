"""Asks each layout whether it fits a source, and reads the source by the one that does."""

import collections
import posixpath
import shlex
from collections.abc import Callable

from configs.errors import InputError
from pipeline.console.command import printable
from pipeline.sources import (
    accounting,
    archives,
    array_files,
    box_layout,
    class_folders,
    good_folders,
    groups,
    ignored_files,
    legends,
    name_labels,
    outlines,
    pair_layouts,
    table_labels,
    tfrecords,
)
from pipeline.sources.folders import as_pictures, select_images, show_folder, some
from pipeline.sources.items import Contents
from pipeline.sources.split_lists import apply_lists
from pipeline.sources.survey import Finding, Survey

UNLABELLED = "unlabelled"


def _unlabelled(survey: Survey) -> Finding:
    contents = Contents(reading="labels from corrections.csv", unlabelled=[own.file for own in survey.pictures])
    return Finding("no image has a label", read=lambda: contents)


# A layout answers None where the source has nothing of its kind. Later ones may look at what earlier ones found.
LAYOUTS: dict[str, Callable[[Survey], Finding | None]] = {
    "class_folders": class_folders.examine,
    "table": table_labels.examine,
    "names": name_labels.examine,
    "good_folders": good_folders.examine,
    "two_folders": pair_layouts.examine_two_folders,
    "marked_names": pair_layouts.examine_marked_names,
    "outlines": outlines.examine,
    "boxes": box_layout.examine,
    "tfrecords": tfrecords.examine,
    "side_by_side": pair_layouts.examine_side_by_side,
    "arrays": array_files.examine,
    UNLABELLED: lambda survey: _unlabelled(survey) if survey.data.layout else None,
}
WITHOUT_PICTURES = ("tfrecords", "arrays")
# Setting one of these keys also chooses its layout.
OWN_KEYS = {
    "names": ("label_pattern",),
    "table": ("label_table", "label_column"),
    "two_folders": ("input_folder", "target_folder"),
    "tfrecords": ("image_key", "label_key"),
}


def examine(survey: Survey) -> None:
    """Fills in the survey's pictures and findings."""
    data = survey.data
    if "arrays" not in survey.task.layouts or data.layout or not any(map(array_files.is_unmistakable, survey.files)):
        survey.pictures = as_pictures(select_images(survey.files))
    ignored_files.note_unread_formats(survey)
    ignored_files.set_copies_aside(survey)
    if survey.task.learns_first_class:
        good_folders.set_masks_aside(survey)
    elif not survey.task.truth_type.is_spatial and data.layout != "class_folders":
        ignored_files.set_masks_aside(survey)
    for name in _allowed(survey):
        if (survey.pictures or name in WITHOUT_PICTURES) and (finding := LAYOUTS[name](survey)):
            survey.findings[name] = finding


def read_layout(survey: Survey, source_name: str, has_other_labels: bool = False) -> Contents:
    """With `has_other_labels`, from corrections, a source may hold nothing but images."""
    examine(survey)
    is_bare = has_other_labels and not (any(own.read for own in survey.findings.values()) or survey.used)
    if is_bare and survey.pictures and UNLABELLED in _allowed(survey) and not accounting.unused(survey):
        survey.findings[UNLABELLED] = _unlabelled(survey)
    fits = {name: finding.read for name, finding in survey.findings.items() if finding.read}
    if len(fits) > 1:
        ways = "".join(f"\n  data.layout={name}: {printable(survey.findings[name].seen)}." for name in fits)
        raise InputError(f"{source_name} can be read in {len(fits)} ways. Choose one:{ways}")
    if not fits:
        raise InputError(_why_none_fits(survey, source_name))
    ((name, read),) = fits.items()
    contents = read()
    if contents.examples and name not in WITHOUT_PICTURES:
        if survey.task.has_masks():
            legends.attach(contents, survey)
        apply_lists(contents, survey)
        if name != "table":
            table_labels.add_columns(contents, survey)
        if survey.task.learns_first_class:
            good_folders.settle(contents, survey)
    if survey.task.has_masks():
        legends.settle(contents, survey)
    if unused := accounting.unused(survey, contents):
        near = survey.findings.get("table")
        unused += f"\n  {printable(near.seen[0].upper() + near.seen[1:])}." if near and near.is_near else ""
        # Whoever has chosen the layout or the table has said where the labels are.
        (survey.notes.append if survey.data.layout or survey.data.label_table else survey.doubt)(unused)
    groups.add_groups(contents, survey)
    if contents.unlabelled and contents.examples:
        where = some(show_folder(tuple(file.name.split("/")[:-1])) for file in contents.unlabelled)
        contents.reading += f"; {len(contents.unlabelled):,} unlabelled files in {where} left out"
    contents.notes = survey.notes + contents.notes
    return contents


def _allowed(survey: Survey) -> list[str]:
    data = survey.data
    possible = list(survey.task.layouts)
    chosen = {name: key for name, keys in OWN_KEYS.items() for key in keys if getattr(data, key)}
    chosen = (
        {data.layout: "layout"} if data.layout else {} if possible == ["boxes"] else chosen
    )  # That reads tables too.
    for name, key in chosen.items():
        if name not in possible:
            raise InputError(f"data.{key} asks for the layout {name}, but {data.kind} come as {some(possible, 8)}.")
    return [name for name in possible if name in chosen] or possible


def _why_none_fits(survey: Survey, source_name: str) -> str:
    if not survey.findings and not survey.pictures:
        packed = [file.name for file in survey.files if file.name.lower().endswith(archives.SUFFIXES)]
        hint = f"Pass the archive {packed[0]} itself." if packed else "Pass a folder or an archive of images."
        kinds = collections.Counter(posixpath.splitext(file.name)[1].lower() for file in survey.files)
        seen = some(f"{count:,} {suffix or 'with no extension'}" for suffix, count in kinds.most_common())
        return f"The source {source_name} holds no images, but files: {seen}. {' '.join(survey.notes) or hint}"
    if not survey.findings:
        return f"{source_name} holds no files of the layout that the config asks for. Check data.layout."
    lines = sorted(survey.findings.items(), key=lambda item: not item[1].is_near)
    ways = [f"{name}: {finding.seen}. {finding.hint}".rstrip() for name, finding in lines] + survey.notes
    ways += filter(None, [accounting.unused(survey)] if not lines[0][1].is_near else [])
    if UNLABELLED in survey.task.layouts and survey.pictures:
        ways.append(f"Or label them: shardline review --root=ROOT {shlex.quote(f'--unlabelled={source_name}')}")
        ways.append("If they all show good parts, --config=anomaly learns to find defects from them.")
    return f"No {survey.task.truth.removesuffix('s')}s were found in {source_name}. The ways to give them:" + "".join(
        f"\n  {printable(way)}" for way in ways
    )
