"""The layout whose labels are in a table beside the images, or in one for each split."""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources import class_folders, numbers
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import Picture, some
from pipeline.sources.groups import is_id_title
from pipeline.sources.image_tables import PictureTable, find_tables
from pipeline.sources.items import Contents, Rejection
from pipeline.sources.label_columns import (
    LabelColumns,
    choose_columns,
    measurements,
    quoted,
    read_labels,
    read_presence,
    suggest_separator,
)
from pipeline.sources.labelling import Labelled, add_labelled, id_starts, without_placeholders
from pipeline.sources.splits import UNLABELLED, find_places
from pipeline.sources.survey import Finding, Survey

NO_IMAGE = "names no image"
HINT = "Put a CSV beside the images, with a column of file names and a column called `label`."


class _Entry(NamedTuple):
    """What one row says about one image."""

    where: str
    split: str | None
    names: tuple[str, ...]
    columns: tuple[tuple[str, str], ...]


def examine(survey: Survey) -> Finding:
    tables, problems, unmatched = find_tables(survey, survey.pictures)
    has_folders = (folders := survey.findings.get("class_folders")) is not None and folders.read is not None
    for problem in problems:
        if not has_folders:
            raise InputError(problem)
        survey.doubt(f"{problem} To take the labels from the class folders, set data.layout=class_folders.")
    sorting = class_folders.sort_folders(survey) if has_folders and tables else None
    if sorting:
        tables = [table for table in tables if not _completes_folders(table, sorting, survey)]
    # The lead is the table most likely to have labels; the others must use its columns.
    ranked = sorted((t for t in tables if t.open_columns), key=lambda t: ("train" not in t.splits, "test" in t.splits))
    if not ranked:
        if unmatched and not tables:
            hint = "Write the names as the files have them. data.file_column chooses their column."
            return Finding(f"no column names the images: {unmatched[0]}", hint, is_near=True)
        return Finding(
            f"{some(t.name for t in tables)} lists files, but no labels" if tables else "there is no table", HINT
        )
    is_numeric = survey.task.truth == "value"
    choose = numbers.choose_columns if is_numeric else choose_columns
    choices = [(table, choose(table.table, table.open_columns, survey.data)) for table in ranked]
    lead, chosen = max(choices, key=lambda choice: choice[1] is not None and choice[1].is_sure)
    seen = f"{lead.name} names the images, and has the columns {quoted(lead.table.header, 30)}"
    if sorting:
        named = {own[0] for table in ranked for own in table.found if own}
        is_whole = all(picture in named for picture in survey.pictures if picture.folder in sorting.classed)
        repeating = _repeating_folders(lead, chosen, sorting, survey)
        if not (chosen and chosen.is_sure):
            others = [title for index in lead.open_columns if not is_id_title(title := lead.table.header[index])]
            if others and set(others).isdisjoint(repeating) and (repeating or not survey.data.group_column):
                survey.doubt(f"{seen}. If it has the labels, set data.label_column; if not, data.layout=class_folders.")
            return Finding(seen)
        if repeating and not any(picture.folder in sorting.unlabelled for picture in named):
            return Finding(f"{lead.name} says what the class folders say")
        if repeating or is_whole:
            survey.findings["class_folders"] = Finding("the tables outrank the folders")
        if is_whole and not repeating:
            survey.notes.append(
                f"{lead.name} labels every image, so the folders {some(sorting.classes)} are not the classes. "
                "data.layout=class_folders takes them instead."
            )
    if chosen is None:
        more = "several to predict" if is_numeric else "the flag columns"
        hint = f"Name the label's column in data.label_column, or list {more} there."
        return Finding(f"{seen}, but which holds the labels is not clear", hint, is_near=True)
    if chosen.are_flags and not survey.data.label_column:  # A split may lack the column of a class that it lacks.
        alike = [other for _, other in choices if other and other.are_flags and set(other.titles) & set(chosen.titles)]
        chosen = chosen._replace(titles=tuple(dict.fromkeys(title for other in alike for title in other.titles)))
    for table, own in choices:
        if own and own.is_sure and all(table.table.find(title) is None for title in chosen.titles):
            raise InputError(
                f"{lead.name} has labels in {chosen}, but {table.name} in {own}. "
                "Give them the same titles, or choose with data.label_table."
            )
    usual = choose_columns(lead.table, lead.open_columns, survey.data) if is_numeric else chosen
    is_measured = (usual or chosen).titles == chosen.titles and bool(_measurements(lead, chosen, survey))
    read, rank = functools.partial(_read, survey, tables, chosen), -(is_measured != is_numeric)
    return Finding(f"{lead.name} has labels in {chosen}", read=read, is_sure=chosen.is_sure, rank=rank)


def add_columns(contents: Contents, survey: Survey) -> None:
    """Gives the examples of another layout the columns, and the splits, of any table that names their files."""
    inputs = {example.files[0].name for example in contents.examples} | {file.name for file in contents.unlabelled}
    tables, problems, _ = find_tables(survey, [p for p in survey.pictures if p.file.name in inputs])
    if problems and survey.data.group_column:
        raise InputError(problems[0])
    rows = {}
    for table in tables:
        chosen = choose_columns(table.table, table.open_columns, survey.data) if contents.classes else None
        columns = table.other_columns(chosen.titles if chosen and chosen.is_sure else ())
        _account_for(table, survey)
        for found, split, cells in zip(table.found, table.splits, columns, strict=True):
            if len(found) == 1 and (cells or found[0].file.name not in rows):
                rows[found[0].file.name] = split, cells
    has_splits = any(example.split != "train" for example in contents.examples)
    for number, example in enumerate(contents.examples):
        split, cells = rows.get(example.files[0].name, (None, example.columns))
        split = split if split and split != UNLABELLED and not has_splits else example.split
        contents.examples[number] = example._replace(split=split, columns=cells)
    if rows:
        is_split = not has_splits and any(example.split != "train" for example in contents.examples)
        contents.reading += f"; {'splits and ' if is_split else ''}columns from {some(t.name for t in tables)}"


def _account_for(table: PictureTable, survey: Survey) -> None:
    """A bare list of some of the images may be a class, or those to leave out, unless its name says what it is."""
    if table.open_columns or any(table.splits) or len(table.table.header) > 1:
        survey.used.add(table.file.name)


def _completes_folders(table: PictureTable, sorting: class_folders.Sorting, survey: Survey) -> bool:
    """Takes the labels of a table that gives the folders' classes to images outside them, as in a flat val/."""
    pictures = [own[0] if len(own) == 1 else None for own in table.found]
    if not all(picture and picture.folder in sorting.unlabelled for picture in pictures):
        return False
    classes = {name.casefold() for name in sorting.classes}
    fitting = [
        own
        for own in map(table.table.column, table.open_columns)
        if {cell.casefold() for cell in own} - {""} <= classes
    ]
    if len(fitting) != 1 or len(set(fitting[0])) < 2:
        return False
    survey.more_labels |= {
        picture: name for picture, name in zip(pictures, fitting[0], strict=True) if picture and name
    }
    survey.used.add(table.file.name)
    return True


def _repeating_folders(
    table: PictureTable, chosen: LabelColumns | None, sorting: class_folders.Sorting, survey: Survey
) -> list[str]:
    """The columns that sort the images just as the class folders do, whatever they call the classes."""
    places = [sorting.classed.get(found[0].folder) if len(found) == 1 else None for found in table.found]
    columns: dict[str, Sequence[object]] = {table.table.header[i]: table.table.column(i) for i in table.open_columns}
    if chosen and chosen.is_sure:
        columns = {str(chosen): read_labels(table.table, chosen, survey.data)}

    def repeats(values: Sequence[object]) -> bool:
        pairs = {(place.below[0].casefold(), value) for place, value in zip(places, values, strict=True) if place}
        return 0 < len(pairs) == len({name for name, _ in pairs}) == len({value for _, value in pairs})

    return [title for title, values in columns.items() if repeats(values)]


def _measurements(table: PictureTable, chosen: LabelColumns, survey: Survey) -> str:
    data = survey.data
    is_single = not (data.classes or data.numbers_as_classes or data.label_separator)
    columns = map(table.table.find, chosen.titles[:1] if is_single else ())
    return "".join(measurements(table.table.column(own), chosen.titles[0]) for own in columns if own is not None)


def _labels_of(
    table: PictureTable, chosen: LabelColumns, survey: Survey
) -> tuple[list[tuple[str, ...] | None], tuple[str, ...]]:
    """Each row's labels, and the columns that they took."""
    if not table.open_columns:
        return [None] * len(table.found), chosen.titles
    if survey.task.truth == "value":
        return numbers.read_labels(table.table, chosen.titles, survey.data), chosen.titles
    data, labels = survey.data, read_labels(table.table, chosen, survey.data)
    if problem := _measurements(table, chosen, survey):
        survey.doubt(f"{table.name} may hold measurements. {problem}")
    presence = read_presence(table.table, table.file_column, chosen, data)
    if presence is None:
        return labels, chosen.titles
    files, asked = table.table.column(table.file_column), collections.defaultdict[str, set[str]](set)
    for file, names in zip(files, labels, strict=True):
        asked[file].update(names or ())
    # An image shows none of the classes only if every one was denied. Otherwise nobody has said what it shows.
    count = len(set().union(*asked.values()))
    rows = zip(files, labels, presence[1], strict=True)
    labels = [names if holds else () if len(asked[file]) == count else None for file, names, holds in rows]
    survey.notes.append(f"In {table.name}, `{presence[0]}` denies the label of {presence[1].count(False):,} rows.")
    return labels, (*chosen.titles, presence[0])


def _read(survey: Survey, tables: list[PictureTable], chosen: LabelColumns) -> Contents:
    contents = Contents()
    entries: dict[Picture, list[_Entry]] = collections.defaultdict(list)
    listed: set[Picture] = set()
    labelled: dict[str, set[Picture]] = {}
    adds_up = bool(survey.data.label_separator)
    for table in tables:
        _account_for(table, survey)
        labels, taken = _labels_of(table, chosen, survey)
        adds_up |= taken != chosen.titles
        rows = zip(table.table.rows, table.found, table.splits, labels, table.other_columns(taken), strict=True)
        for (line, cells), found, split, names, columns in rows:
            where, text = f"{table.name}, line {line}", cells[table.file_column]
            if names is None or split == UNLABELLED:
                listed.update(found)
            elif len(found) == 1:
                entries[found[0]].append(_Entry(where, split, names, columns))
                labelled.setdefault(table.name, set()).add(found[0])
            else:
                contents.lost.update(names)
                problem = f"may mean {some(picture.file.name for picture in found)}" if found else NO_IMAGE
                contents.rejected.append(Rejection(text or where, text or where, split or "", f"{where}, {problem}"))
        if table.name in labelled and len(chosen.titles) == 1 and not chosen.are_flags:
            absent = read_labels(table.table._replace(rows=table.missing), chosen, survey.data)
            contents.lost.update(name for names in absent for name in names or ())
        for line, cells in table.missing if table.name in labelled else ():
            where, text = f"{table.name}, line {line}", cells[table.file_column]
            contents.rejected.append(Rejection(text or where, text or where, "", f"{where}, {NO_IMAGE}"))
    unnamed = [picture for picture in survey.pictures if picture not in entries and picture not in listed]
    if unnamed and (
        first := min(
            (own for own in contents.rejected if own.reason.endswith(NO_IMAGE) and ", line " not in own.name),
            default=None,
        )
    ):
        near = PictureIndex(unnamed, survey.data).nearest([first.name])
        contents.rejected[contents.rejected.index(first)] = first._replace(reason=f"{first.reason}; {near}")
    _refuse_rivals(labelled)
    contents.reading = f"labels from {some(labelled or (table.name for table in tables))}, {chosen}"
    found_labels = without_placeholders(
        _collect(entries, listed, list(labelled), adds_up, contents, survey), contents, survey
    )
    if not (found_labels or contents.rejected):
        raise InputError(f"No row of {tables[0].name} has a label in {chosen}. Fill it in, or set data.label_column.")
    if not found_labels:
        return contents
    if survey.task.truth == "value":
        contents.lost.clear()  # It is by class.
        return add_labelled(contents, found_labels, survey, known=chosen.titles)
    add_labelled(contents, found_labels, survey, known=chosen.titles if chosen.are_flags else ())
    _add_notes(contents, chosen, survey)
    return contents


def _refuse_rivals(labelled: dict[str, set[Picture]]) -> None:
    owners: dict[Picture, str] = {}
    for name, pictures in labelled.items():
        others = [owners[picture] for picture in pictures if picture in owners]
        if others and 2 * len(others) > min(len(pictures), len(labelled[others[0]])):
            raise InputError(f"{others[0]} and {name} label the same images. Choose with data.label_table.")
        owners |= dict.fromkeys(pictures, name)


def _collect(
    entries: dict[Picture, list[_Entry]],
    listed: set[Picture],
    names: list[str],
    adds_up: bool,
    contents: Contents,
    survey: Survey,
) -> list[Labelled]:
    places = find_places((picture.folder for picture in survey.pictures), survey.data)
    starts = id_starts({folder: places[folder] for folder in {picture.folder for picture in entries}})
    no_row = f"no row of {some(names)} names it alone"
    found = []
    for picture in survey.pictures:
        rows, split = entries.get(picture), places[picture.folder].split or "train"
        if not rows and (picture in listed or picture.folder not in starts):
            contents.unlabelled.append(picture.file)
        elif not rows:
            contents.rejected.append(Rejection(picture.file.name, picture.id, split, no_row))
        elif (split := rows[0].split or split) == UNLABELLED:
            contents.unlabelled.append(picture.file)
        elif len(rows) > 1 and (problem := _disagreement(rows, adds_up)):
            contents.rejected.append(Rejection(picture.file.name, picture.id, split, problem))
        else:
            labels = rows[0].names if len(rows) == 1 else tuple(name for row in rows for name in row.names)
            found.append(Labelled(starts[picture.folder] + picture.stem, split, picture.file, labels, rows[0].columns))
    return found


def _disagreement(rows: list[_Entry], adds_up: bool) -> str | None:
    for row in rows[1:]:
        if row.split != rows[0].split:
            return f"{rows[0].where} and {row.where} put it in different splits"
        if row.names != rows[0].names and not adds_up:
            return f"{rows[0].where} and {row.where} label it differently (with data.label_separator set, it gets both)"
    return None


def _add_notes(contents: Contents, chosen: LabelColumns, survey: Survey) -> None:
    if not chosen.is_sure:
        contents.notes.append(
            f"The {chosen} is taken for the label, as there is no other. data.label_column confirms it."
        )
    if contents.truth == "labels" and (bare := sum(not example.labels for example in contents.examples)):
        contents.notes.append(f"{bare:,} rows have no label set. They count as images of none of the classes.")
    if chosen.are_flags or contents.truth == "labels" or survey.data.label_separator is not None:
        return
    hint = "If each cell is one class, set data.label_separator=false."
    if listed := next((name for name in contents.classes if name[0] + name[-1] in ("[]", "{}")), None):
        survey.doubt(
            f'`{listed}` looks like a list of tags. Write every cell as ["a", "b"], '
            f"or as a|b with data.label_separator. {hint}"
        )
    elif separator := suggest_separator(contents.classes):
        example = next(name for name in contents.classes if separator in name)
        survey.doubt(
            f"`{example}` looks like a list of tags. If it is, add --set='data.label_separator=\"{separator}\"'. {hint}"
        )
