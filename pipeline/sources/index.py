"""The index: a table with a row for each example, which is read literally. docs/data.md has its columns."""

import collections
import contextlib
import csv
import functools
import io
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from configs.errors import InputError
from configs.schema import Data
from configs.sections.layout import MASK_VALUE
from pipeline.files import storage
from pipeline.formats.boxes import CORNERS
from pipeline.formats.cells import as_text
from pipeline.formats.masks import Legend
from pipeline.formats.recognition import SUFFIXES
from pipeline.sources import box_layout, box_tables, drawn_masks, good_folders, labelling, legends, numbers
from pipeline.sources.annotation_files import Annotated
from pipeline.sources.file_lists import PictureIndex
from pipeline.sources.folders import as_pictures, name_parts, plain_text
from pipeline.sources.items import EXCLUDED, SPLIT_NAMES, Contents, FileExample, Rejection, SourceFile
from pipeline.sources.label_columns import as_list, as_numbers, measurements, open_columns, quoted
from pipeline.sources.splits import UNLABELLED
from pipeline.sources.survey import Survey
from pipeline.sources.table_formats import TABLE_NAME, Row, read_sheets, tidy
from pipeline.sources.tables import Table, as_table
from pipeline.tasks.anomaly.names import GOOD

NAME = "index.csv"
FILE, SPLIT, GROUP, ID, LEGEND, IGNORE = "file", "split", "group", "example_id", "mask_values", "ignore"
PATHS = (FILE, "mask", "target")
TITLES = (*PATHS, SPLIT, GROUP, ID, LEGEND, "label", "labels", "value", *CORNERS, IGNORE)
KEPT = "column:"  # Before the title of a user's column that is one of ours.
_SPLITS = {"": "train", UNLABELLED: UNLABELLED, **SPLIT_NAMES}


class Index(NamedTuple):
    table: Table
    columns: dict[str, int]  # The places of those of TITLES that it has.
    folder: str  # Its paths start here.

    @property
    def kind(self) -> str | None:
        titles = (title for title in ("mask", "target", "labels", "label", "value") if title in self.columns)
        return "boxes" if self.columns.keys() >= {*CORNERS} else next(titles, None)

    @property
    def is_ours(self) -> bool:
        return ID in self.columns

    def column(self, title: str) -> list[str]:
        return self.table.column(self.columns[title]) if title in self.columns else []

    def paths(self) -> Iterator[str]:
        return (cell for title in PATHS for cell in self.column(title) if cell)

    def resolve(self, cell: str) -> str:
        return cell if re.match(r"/|\w+://|builtin:", cell) else storage.join(self.folder, cell)


def is_index(file: SourceFile, data: Data) -> bool:
    """A lone table is one, unless it holds pixels."""
    if not re.search(r"\.[ct]sv$", file.name, re.IGNORECASE):
        return bool(TABLE_NAME.search(file.name))
    cells = set(re.split(r'[\s;,|"]+', file.head(data.text_encoding)[: 2**16].lower()))
    return bool(data.file_column) or FILE in cells or any(cell.endswith(tuple(SUFFIXES)) for cell in cells)


def load(file: SourceFile, data: Data, truth: str) -> Index:
    title = data.file_column or FILE

    def is_key(cell: str) -> bool:
        return cell.casefold() == title.casefold() or cell.lower().endswith(tuple(SUFFIXES))

    tables = [as_table(sheet, is_key, title) for sheet in read_sheets(file, data.text_encoding, is_key)]
    if len(found := [table for table in tables if table.find(title) is not None]) != 1:
        raise InputError(
            f"{file.name} needs one sheet with a column called `{title}`, and has the columns "
            f"{quoted([own for table in tables for own in table.header], 30) or 'none'}. Rename the column of paths, "
            "name it in data.file_column, or pass the folder that holds the table and the images."
        )
    table = found[0]._replace(header=list(map(from_cell, found[0].header)))
    for row in table.rows:
        row.cells[:] = map(from_cell, row.cells)
    given: dict[str, object] = {FILE: title, SPLIT: data.split_column, GROUP: data.group_column}
    given["label" if truth == "boxes" else truth] = data.label_column
    columns = {own: table.find(own) for own in TITLES if given.get(own) is not False}
    for own, other in given.items():  # An index that was written with these keys has our titles all the same.
        if isinstance(other, str) and ID not in table.header:
            if (column := table.find(other)) is None:
                raise InputError(
                    f"{table.name} has no column `{other}`, but {quoted(table.header, 30)}. Check the key."
                )
            columns = {name: place for name, place in columns.items() if place != column} | {own: column}
    places = {own: column for own, column in columns.items() if column is not None}
    if "target" in places and not any(re.search(r"[/#]|\.[a-zA-Z]", cell) for cell in table.column(places["target"])):
        del places["target"]  # Here it is no image, but a class or a number.
    return Index(table, places, posixpath.dirname(file.path))


def read(index: Index, open_file: Callable[[str], SourceFile], survey: Survey) -> Contents:
    table, columns, task = index.table, index.columns, survey.task
    truth = "labels" if task.truth == "label" and "labels" in columns else task.truth
    targets, given = _values(index, survey.data) if truth == "value" else ((), index.column(truth))
    given = given or [GOOD] * len(table.rows) * task.learns_first_class
    has_boxes = truth == "boxes"
    shapes = box_tables.shapes_in(table, survey.data) if has_boxes else []
    given = list(map(str, range(len(shapes)))) if has_boxes else given
    if not given:
        wanted = ", ".join(CORNERS) if has_boxes else truth
        raise InputError(
            f"{table.name} needs rows with `{FILE}` and `{wanted}`, and has the columns {quoted(table.header, 30)}."
            + " Rename one, or name it in data.label_column." * (not task.truth_type.is_spatial)
        )
    # Beside masks, `label` is the class of each row's mask, where an image has several rows.
    is_layered = task.has_masks() and "label" in columns and len({*table.column(columns[FILE])}) < len(table.rows)
    has_rows = is_layered or has_boxes
    paths = [FILE, *[truth] * task.truth_type.is_spatial, *["mask"] * task.learns_first_class]
    ours = {*paths, SPLIT, GROUP, ID, LEGEND, truth, *["label"] * has_rows, *[*CORNERS, IGNORE] * has_boxes}
    taken = {place for title, place in columns.items() if title in ours} | set(map(table.find, targets))
    kept = {place: title.removeprefix(KEPT) for place, title in enumerate(table.header) if place not in taken and title}
    contents, found = Contents(reading=f"the index {table.name}"), collections.defaultdict(list)
    for row, cell in zip(table.rows, given, strict=True):
        cells = collections.defaultdict(str, {title: row.cells[place] for title, place in columns.items()})
        cells[truth] = cell
        names = dict.fromkeys(cells[title] for title in paths if cells[title])
        files, split = tuple(map(open_file, names)), _split(cells[SPLIT], row, table, survey.data)
        missing = next((file for file in files if file.checksum is None), None)
        if any(file.checksum == EXCLUDED for file in files):
            continue
        if missing or not cells[FILE]:
            where = f"{table.name}, line {row.line}"
            near = _nearest(missing) if missing and len(contents.rejected) < 5 else ""
            name = missing.name if missing else where
            contents.rejected.append(Rejection(name, name, split, f"{where}, names no file that can be read{near}"))
            contents.lost.update([cells[truth]] if truth == "label" and cells[truth] else [])
        elif split == UNLABELLED or not (
            cells[truth] or (task.has_masks() and survey.data.missing_masks == "background")
        ):
            contents.unlabelled.append(files[0])
        else:
            others = tuple((title, row.cells[place]) for place, title in kept.items())
            example = FileExample(cells[ID] or "/".join(name_parts(files[0])), split, files, columns=others)
            example = example._replace(group=cells[GROUP] or None, legend=_legend(cells[LEGEND]))
            found[files[0].name].append((example, cells["label" if is_layered else truth], row.line))
    if not (found or contents.rejected):
        raise InputError(f"No row of {table.name} has a `{truth}`. Fill it in.")
    for name, rows in found.items():
        said = {(own.split, own.group, *(() if has_rows else (own.files, cell))) for own, cell, _ in rows}
        if len(said) > 1:
            raise InputError(
                f"{table.name} has {name} in lines {rows[0][2]} and {rows[-1][2]}, which differ. Keep one row. Several "
                'labels go in a column `labels`, as ["a", "b"], and several masks each need a `label`.'
            )
    examples = _with_own_ids([rows[0][0] for rows in found.values()])
    if has_boxes:
        each = ([own for _, cell, _ in rows for own in shapes[int(cell)]] for rows in found.values())
        box_layout.add(contents, list(zip(examples, map(Annotated, each), strict=True)), survey)
    elif not task.truth_type.is_spatial:
        labels, data = [rows[0][1] for rows in found.values()], survey.data
        is_confirmed = data.classes or data.numbers_as_classes or index.is_ours or targets
        if not is_confirmed and (problem := measurements(labels, truth)):
            survey.doubt(problem)
        _add_labels(contents, examples, labels, truth, survey, targets)
        if task.learns_first_class and examples:
            good_folders.settle(contents, survey)
    elif is_layered:
        masks = ([(own.files[-1], cell or "object") for own, cell, _ in rows] for rows in found.values())
        layered = [
            (own._replace(files=(own.files[0], *(file for file, _ in parts))), [name for _, name in parts])
            for own, parts in zip(examples, masks, strict=True)
            if own.files[1:]
        ]
        drawn_masks.add_layered(contents, layered, survey)
    else:
        contents.examples = [own for own in examples if own.files[1:] or not task.has_masks()]
    if task.has_masks():
        drawn_masks.add_unmasked(contents, [own for own in examples if not own.files[1:]], "it has no mask", survey)
        legends.settle(contents, survey)
    return contents


def to_csv(header: list[str], rows: Iterable[Iterable[str]]) -> bytes:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_to_cell, header))
    writer.writerows(map(_to_cell, row) for row in rows)
    return text.getvalue().encode()


def advice(survey: Survey, folder: str, start: str) -> str:
    """The index to write, with the user's own files in it. `start` precedes their names."""
    task, pictures = survey.task, survey.pictures
    pairs = next((own.pairs for own in survey.findings.values() if own.pairs), ())
    if task.truth_type.is_spatial and pairs:
        rows = [[start + file.name for file in pair] for pair in (pairs[0], pairs[-1])]
    else:
        stand_in = (
            f"PATH_OF_ITS_{task.truth.upper()}"
            if task.truth_type.is_spatial
            else "ITS_CLASS"
            if task.predicts_classes
            else "ITS_NUMBER"
        )
        rows = [[start + picture.file.name, stand_in] for picture in pictures[:1] + pictures[1:][-1:]]
    titles = ["label", *CORNERS] if task.truth == "boxes" else [task.truth]
    table = (
        to_csv([FILE, *titles], ([*row, *map(str.upper, titles[1:])] for row in rows))
        .decode()
        .rstrip()
        .replace("\n", "\n    ")
    )
    return (
        f"\nAny layout can be given as a table, with `split` and `group` if you have them. Write "
        f"{storage.join(folder, NAME)} like this, and pass it as the source:\n    {table}"
    ) * bool(rows)


def _values(index: Index, data: Data) -> tuple[tuple[str, ...], list[str]]:
    """The targets, and each row's numbers as one text. Several are a JSON object, or a column each."""
    table, cells = index.table, index.column("value")
    if targets := tuple(numbers.as_object(max(cells, default=""))):
        return targets, cells
    titles: tuple[str, ...] = (table.header[index.columns["value"]],) if cells else ()
    if not (titles and (index.is_ours or not isinstance(data.label_column, tuple))):
        chosen = numbers.choose_columns(
            table, open_columns(table, set(map(index.columns.get, (FILE, SPLIT, GROUP)))), data
        )
        titles = chosen.titles if chosen else ()
    return titles, ["".join(own or ()) for own in numbers.read_labels(table, titles, data)]


def _to_cell(text: str) -> str:
    """What would not come back as it is, such as a line break or a space at the end, goes as a JSON string."""
    cell = as_text(text)
    return cell if tidy(cell) == text and not text.startswith(('"', "# ")) else json.dumps(text)


def from_cell(cell: str) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(cell)) if cell.startswith('"') else cell
    return cell


def _split(cell: str, row: Row, table: Table, data: Data) -> str:
    if split := _SPLITS.get(cell.lower()) or (data.split_folders or {}).get(cell):
        return split
    raise InputError(
        f"{table.name}, line {row.line}, has the split `{cell}`. Write train, val or test, or leave it empty."
    )


@functools.lru_cache(maxsize=256)
def _legend(cell: str) -> Legend:
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        legend = tuple((key, str(name)) for key, name in json.loads(cell or "{}").items())
        if all(MASK_VALUE.fullmatch(key) for key, _ in legend):
            return legend
    raise InputError(f'The index has `{cell[:99]}` in `{LEGEND}`. Write it as {{"0": "background", "1": "cat"}}.')


def _nearest(file: SourceFile) -> str:
    folder = posixpath.dirname(file.path)
    with contextlib.suppress(InputError):
        if entries := storage.list_files(folder, recursive=False):
            beside = as_pictures(SourceFile(entry.name, "") for entry in entries)
            return f"; in {folder}, {PictureIndex(beside, Data()).nearest([file.base_name])}"
    return f"; {folder} holds no files"


def _with_own_ids(examples: list[FileExample]) -> list[FileExample]:
    """1.jpg and 1.png are two examples."""
    counts = collections.Counter((own.split, own.id) for own in examples)
    return [
        own if counts[own.split, own.id] == 1 else own._replace(id=plain_text(own.files[0].name)) for own in examples
    ]


def _add_labels(
    contents: Contents,
    examples: list[FileExample],
    cells: list[str],
    truth: str,
    survey: Survey,
    targets: Sequence[str],
) -> None:
    data, distinct = survey.data, set(cells)
    names = {cell: as_list(cell) if truth == "labels" else (plain_text(cell),) for cell in distinct}
    for cell in (cell for cell in distinct if names[cell] is None):
        if not data.label_separator and re.search(r"[|;,]", cell):
            raise InputError(
                f'The index has `{cell}` in `labels`. Write it as ["a", "b"], or set data.label_separator.'
            )
        parts = cell.split(data.label_separator) if data.label_separator else [cell]
        names[cell] = tuple(filter(None, (plain_text(part.strip()) for part in parts)))
    if truth == "label" and not data.classes and as_numbers(distinct):
        names |= {cell: (cell[:-2],) for cell in distinct if cell.endswith(".0") and cell[:-2] in distinct}
    found = [
        labelling.Labelled(e.id, e.split, e.files[0], names[cell] or (), e.columns)
        for e, cell in zip(examples, cells, strict=True)
    ]
    numbered = labelling.numbered(contents, found, survey, targets) if found else []
    pairs = zip(numbered, examples, strict=True)
    contents.examples = [own._replace(group=given.group, files=given.files) for own, given in pairs]
