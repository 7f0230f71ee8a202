"""Finds the tables that are about a source's images, and the image that each row means."""

import collections
import dataclasses
import functools
import re
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources import accounting
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import Picture, as_pictures, name_parts, plain_text, some, words
from pipeline.sources.items import SPLIT_NAMES, ChangedError, SourceFile
from pipeline.sources.label_columns import open_columns, quoted
from pipeline.sources.splits import SPLIT_WORDS, is_filler, split_named
from pipeline.sources.survey import Survey
from pipeline.sources.table_formats import TABLE_NAME, Row, read_sheets
from pipeline.sources.tables import FILE_WORDS, Table, as_table

SPLIT_TITLES = ("split", "set", "subset", "data set", "dataset", "partition", "usage", "phase", "split name")
VALID_FLAG_TITLES = ("is valid", "is val", "is validation")


@dataclasses.dataclass
class PictureTable:
    file: SourceFile
    table: Table  # Only the rows that name an image, so that a row of totals has no say in what a column is.
    missing: list[Row]
    file_column: int
    split_column: int | None
    splits: list[str | None]  # For each row, as the table or its name gives it.
    found: list[list[Picture]]  # For each row, the images that it may mean.
    group_column: int | None

    @property
    def name(self) -> str:
        return self.table.name

    @functools.cached_property
    def open_columns(self) -> list[int]:
        if "submission" in self.name.rpartition("/")[2].lower():  # Kaggle's shows the format, with made-up labels.
            return []
        return open_columns(self.table, {self.file_column, self.split_column, self.group_column})

    def other_columns(self, labels: tuple[str, ...]) -> list[tuple[tuple[str, str], ...]]:
        """For each row, what is kept for slicing."""
        header, taken = self.table.header, {self.table.find(title) for title in labels}
        kept = [i for i in range(len(header)) if i == self.group_column or (i in self.open_columns and i not in taken)]
        return [tuple((header[i], row.cells[i]) for i in kept) for row in self.table.rows]


class Search(NamedTuple):
    tables: list[PictureTable]  # Those that name the images.
    problems: list[str]  # What is wrong with those that cannot be read.
    unmatched: list[str]  # How near the first of the others comes.


def find_tables(survey: Survey, pictures: list[Picture]) -> Search:
    found, chosen = Search([], [], []), _chosen(survey)
    files = [file for file in accounting.candidates(survey) if TABLE_NAME.search(file.name)]
    # A table that was passed over may still say which files are unlabelled.
    files = [
        *chosen,
        *(file for file in files if file not in chosen and (not chosen or "submission" in file.name.lower())),
    ]
    index, stems = PictureIndex(pictures if files else [], survey.data), {picture.stem for picture in pictures}
    for file in files:
        is_about_one = name_parts(file)[-1] in stems and file.name.lower().endswith((".txt", ".json"))
        if file not in chosen and (is_about_one or not _may_name_pictures(file, index, survey)):
            continue
        try:
            for sheet in read_sheets(file, survey.data.text_encoding, index.has_name):
                if sheet.name.removeprefix(file.name) in chosen.get(file, ()) or "" in chosen.get(file, ("",)):
                    table = as_table(sheet, index.has_name)
                    if (column := _file_column(table, index, survey)) is not None:
                        found.tables.append(_match(file, table, column, index, survey))
                    elif not found.unmatched:
                        near = index.nearest(_likely_names(table, survey)) if table.rows else "there are no rows"
                        found.unmatched.append(f"in {table.name}, {near}")
        except ChangedError:
            raise
        except InputError as error:
            found.problems.append(str(error))
    return found


def _likely_names(table: Table, survey: Survey) -> list[str]:
    given = table.find(survey.data.file_column) if survey.data.file_column else None
    titled = [column for column, title in enumerate(table.header) if not FILE_WORDS.isdisjoint(words(title))]
    cells = table.rows[0].cells
    return [cells[column] for column in (titled if given is None else [given])][:8] or cells[:8]


def _chosen(survey: Survey) -> dict[SourceFile, set[str]]:
    """The files of data.label_table, each with its chosen sheets as `#name`, or with "" for all."""
    given, chosen = survey.data.label_table or (), collections.defaultdict(set)
    for text in (given,) if isinstance(given, str) else given:
        name, *sheet = re.split(r"(?<=\.xls[xm])(?=#)", text, maxsplit=1)
        alike = [file for file in survey.files if f"/{plain_text(file.name)}".endswith(f"/{plain_text(name)}")]
        if not alike:
            known = some(file.name for file in survey.named(TABLE_NAME)) or "none"
            raise InputError(f"data.label_table is {name}, which is not in the source. Its tables: {known}.")
        for file in [file for file in alike if file.name == name] or alike:
            chosen[file].add("".join(sheet))
    return dict(chosen)


def _may_name_pictures(file: SourceFile, index: PictureIndex, survey: Survey) -> bool:
    """Spares us reading prose, or a large table of something else, such as pixels."""
    if file.name.lower().endswith((".xlsx", ".xlsm", ".parquet")):
        return True
    text = file.head(survey.data.text_encoding)
    if file.name.lower().endswith((".txt", ".json")):  # A plain list of names is left to the splits.
        return index.is_named_in(text) and not all(map(index.has_name, filter(None, map(str.strip, text.splitlines()))))
    if len(text) < 2**18:
        return True
    title = text[:1000].partition("\n")[0]
    if "pixel" in title.lower() and title.count(",") > 16:
        return False
    return not FILE_WORDS.isdisjoint(words(title)) or index.is_named_in(text)


def _file_column(table: Table, index: PictureIndex, survey: Survey) -> int | None:
    if survey.data.file_column and (given := table.find(survey.data.file_column)) is not None:
        return given if any(map(index.has_name, table.column(given))) else None
    named = [set(filter(index.has_name, set(table.column(column)))) for column in range(len(table.header))]
    most = max(map(len, named), default=0)
    if survey.data.file_column or not most:
        return None

    def merit(column: int) -> tuple[bool, ...]:
        title = words(table.header[column])
        is_titled = not FILE_WORDS.isdisjoint(title)
        is_row_number = " ".join(title) in ("", "unnamed 0", "index")
        return (
            not min(named[column]).removesuffix(".0").isdigit(),
            is_titled and title != ["id"],
            is_titled,
            not is_row_number,
        )

    # Row numbers and numbered labels also name 1.jpg.
    likely = sorted((column for column, names in enumerate(named) if 2 * len(names) > most), key=merit, reverse=True)
    rivals = [column for column in likely if merit(column) == merit(likely[0])]
    if len({tuple(map(_stem, table.column(column))) for column in rivals}) > 1:
        titles = quoted([table.header[column] for column in rivals])
        raise InputError(f"In {table.name}, the columns {titles} all name images. Choose one with data.file_column.")
    is_chance = not any(merit(likely[0])[:3]) and 2 * most < len(index.pictures)
    return None if is_chance or 10 * most < min(len(set(table.column(likely[0]))), len(index.pictures)) else likely[0]


def _stem(text: str) -> str:
    return re.split(r"[/\\]", text)[-1].partition(".")[0]


def _match(file: SourceFile, table: Table, column: int, index: PictureIndex, survey: Survey) -> PictureTable:
    *folders, stem = name_parts(file)
    home, sheet = tuple(folders), table.name.removeprefix(file.name)
    own = None if survey.data.split_column is False else split_named(sheet) or split_named(stem)
    own = "test" if "submission" in stem.lower() else own
    missing = [row for row in table.rows if not index.has_name(row.cells[column])]
    if missing and survey.excluded:
        excluded = PictureIndex(as_pictures(survey.excluded), survey.data)
        missing = [row for row in missing if not excluded.has_name(row.cells[column])]
    table = table._replace(rows=[row for row in table.rows if index.has_name(row.cells[column])])
    split_column, given = _read_splits(table, survey)
    found = [index.find(text, home, split or own) for text, split in zip(table.column(column), given, strict=True)]

    def split_of(pictures: list[Picture]) -> str | None:
        """train.csv may also label what lies in val/."""
        return (own == "train" and len(pictures) == 1 and index.places[pictures[0].folder].split) or own

    splits = [split or split_of(pictures) for split, pictures in zip(given, found, strict=True)]
    group_column = table.find(survey.data.group_column) if survey.data.group_column else None
    return PictureTable(file, table, missing, column, split_column, splits, found, group_column)


def _read_splits(table: Table, survey: Survey) -> tuple[int | None, list[str | None]]:
    wanted = survey.data.split_column
    titles = [" ".join(words(title)) for title in table.header]
    columns = [index for index, title in enumerate(titles) if title in SPLIT_TITLES + VALID_FLAG_TITLES]
    if wanted is not None:
        columns = [index] if wanted and (index := table.find(wanted)) is not None else []
    for column in columns:
        values = table.column(column)
        if titles[column] in VALID_FLAG_TITLES:
            flags = {"true": "val", "1": "val", "false": "train", "0": "train"}
            splits = {value: flags.get(value.lower()) for value in set(values)}
        else:
            splits = {value: _split_of(value, survey) for value in set(values)}
        unknown = [value for value, split in splits.items() if value and not split]
        if unknown and (wanted or any(splits.values())):
            value = min(unknown, key=values.index)
            raise InputError(
                f"{table.name}, line {table.rows[values.index(value)].line}, has `{value}` in the column "
                f"`{table.header[column]}`, which is not train, val or test. Say which it is in data.split_folders, "
                "or set data.split_column=false."
            )
        if not unknown:
            return column, [splits[value] for value in values]
    return None, [None] * len(table.rows)


def _split_of(value: str, survey: Survey) -> str | None:
    if given := (survey.data.split_folders or {}).get(value):
        return given
    is_plain = all(word in SPLIT_WORDS or is_filler(word) or word == "private" for word in words(value))
    return SPLIT_NAMES.get(value.lower()) or (split_named(value) if is_plain else None)
