"""Finds a table's header and rows among the cells of a sheet, as people lay them out."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources.folders import plain_text, words
from pipeline.sources.table_formats import HEAD_ROWS, Row, Sheet

FILE_WORDS = frozenset({"file", "filename", "filepath", "filepaths", "fname", "path", "image", "img", "photo", "id"})


class Table(NamedTuple):
    name: str
    header: list[str]
    rows: list[Row]  # Each is as wide as the header.

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def find(self, name: str) -> int | None:
        wanted = plain_text(name).strip()
        found = [index for index, title in enumerate(self.header) if plain_text(title) == wanted]
        found = found or [index for index, title in enumerate(self.header) if title.casefold() == wanted.casefold()]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns called `{name}`. Rename all but one.")
        return found[0] if found else None


def as_table(sheet: Sheet, names_picture: Callable[[str], bool], title: str = "") -> Table:
    """A cell that `names_picture` tells the rows from the header and the titles above it, unless a `title` is known."""
    name, rows = sheet.name, sheet.rows
    if sheet.header is not None or not rows:
        header = sheet.header or []
        return Table(name, header, [Row(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows])
    titled = [n for n, row in enumerate(rows[:HEAD_ROWS]) if title and title.casefold() in map(str.casefold, row.cells)]
    start, has_header = (
        (max(titled, key=lambda n: len(rows[n].cells)), True) if titled else _find_start(rows, names_picture)
    )
    header = rows[start].cells if has_header else []
    body = [row for row in rows[start + has_header :] if row.cells != header and not _is_remark(row, names_picture)]
    if has_header:
        usual = collections.Counter(len(row.cells) for row in body).most_common(1)
        width = max(len(header), usual[0][0] if usual else 0)
        if width > len(header) and not all(len(row.cells) == width for row in body):
            width = len(header)
        elif width == len(header) + 1 and all(row.cells[0] == str(n) for n, row in enumerate(body, 1)):
            header = ["", *header]  # R gives its row numbers no title.
    else:
        width = max(collections.Counter(len(row.cells) for row in body).most_common(1), default=(0,))[0]
    for line, cells in body:
        if len(cells) > width or (has_header and len(cells) > len(header)):
            raise InputError(
                f"{name}, line {line}, has {len(cells)} values, but the table has {len(header) or width} columns. "
                "Give every column a title, and put a value that holds the delimiter in double quotes."
            )
        cells += [""] * (width - len(cells))
    return Table(name, header or [f"column {number + 1}" for number in range(width)], body)


def _find_start(rows: list[Row], names_picture: Callable[[str], bool]) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    head = [row.cells for row in rows[:HEAD_ROWS]]
    hits = collections.defaultdict(set)
    for cells in head:
        for column, cell in enumerate(cells):
            if names_picture(cell):
                hits[column].add(cell)
    width = collections.Counter(map(len, head)).most_common(1)[0][0]
    column = max(hits, key=lambda column: (len(hits[column]), not min(hits[column]).isdigit()), default=0)
    first = next((n for n, cells in enumerate(head) if column < len(cells) and cells[column] in hits[column]), None)
    # Above the first image lie titles, the header, and rows whose files are missing.
    full = [n for n, cells in enumerate(head[:first]) if len(cells) > column and len(cells) >= min(2, width)]
    titled = [n for n in full if not _looks_like_data(head[n][column], hits[column])]
    if not titled:
        return (full[0] if full else first or 0), False
    return max(titled, key=lambda n: (_header_merit(head[n], column, width), -n)), True


def _looks_like_data(cell: str, names: set[str]) -> bool:
    """Whether it has the form of the column's other file names."""
    forms = {re.sub(r"\d+", "0", name) for name in names}
    extensions = {name.rpartition(".")[2] for name in names if "." in name}
    return re.sub(r"\d+", "0", cell) in forms or ("." in cell and cell.rpartition(".")[2] in extensions)


def _header_merit(cells: list[str], column: int, width: int) -> tuple[bool, ...]:
    names_files = len(title := words(cells[column])) <= 3 and not FILE_WORDS.isdisjoint(title)
    is_remark = cells[0].startswith("# ") or cells[0].endswith(":") or cells[0].startswith("sep=")
    return len(cells) >= width - 1, names_files, not is_remark, len(cells) >= width, not cells[-1][:1].isdigit()


def _is_remark(row: Row, names_picture: Callable[[str], bool]) -> bool:
    return row.cells[0].startswith("# ") and not any(map(names_picture, row.cells))
