"""Reads the text of a CSV, TSV or JSON Lines file about images into a header and rows. Every value stays text."""

import collections
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from configs.errors import InputError
from pipeline.sources.folders import plain_text, words

DELIMITERS = "\t;,|"
HEAD_ROWS = 200
FILE_WORDS = frozenset({"file", "filename", "filepath", "filepaths", "fname", "path", "image", "img", "photo", "id"})
_INVISIBLE = " \t\r\n\xa0\u200b\u3000\ufeff\x1a"
_GUARDED = re.compile(r'="(.*)"|\'([-+=@\d][^\']*)')


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    name: str
    header: list[str]
    rows: list[Row]  # Each is as wide as the header.

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def find(self, name: str) -> int | None:
        wanted = plain_text(name).strip()
        found = [index for index, title in enumerate(self.header) if title == wanted]
        found = found or [index for index, title in enumerate(self.header) if title.casefold() == wanted.casefold()]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns called `{name}`. Rename all but one.")
        return found[0] if found else None


def read_table(name: str, text: str, names_picture: Callable[[str], bool]) -> Table:
    """`names_picture` tells a cell that names a file, which tells the rows from the header and the titles above it."""
    if name.lower().endswith((".jsonl", ".ndjson")):
        return _read_json_lines(name, text)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A mask's run lengths can fill a cell.
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{name}, line {line}, holds a NUL. Remove it, or set data.text_encoding if it is utf-16-le.")
    rows = list(_rows(name, text, _delimiter(text, names_picture)))
    if not rows:
        return Table(name, [], [])
    start, has_header = _find_start(rows, names_picture)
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
        width = collections.Counter(len(row.cells) for row in body).most_common(1)[0][0]
    for line, cells in body:
        if len(cells) > width or (has_header and len(cells) > len(header)):
            raise InputError(
                f"{name}, line {line}, has {len(cells)} values, but the table has {len(header) or width} columns. "
                "Give every column a title, and put a value that holds the delimiter in double quotes."
            )
        cells += [""] * (width - len(cells))
    return Table(name, header or [f"column {number + 1}" for number in range(width)], body)


def _tidy(cell: str) -> str:
    cell = plain_text(cell.strip(_INVISIBLE))
    # Spreadsheets guard text such as 007 with ="007" or '007.
    guarded = _GUARDED.fullmatch(cell) if cell[:1] in "='" else None
    return (guarded[1] or guarded[2] or "") if guarded else cell


def _rows(name: str, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            cells = list(map(_tidy, raw))
            while cells and not cells[-1]:
                cells.pop()
            if reader.line_num > line and _swallows_rows(raw, delimiter):
                raise csv.Error("a double quote is not closed")
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}, is not CSV ({error}). Fix that line.") from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """An open quote takes in the rest of the file, down to its last line break."""
    return cells[-1].endswith("\n") and delimiter in cells[-1]


def _delimiter(text: str, names_picture: Callable[[str], bool]) -> str:
    if declared := re.match(r'"?sep=(.)"?\s', text):
        return declared[1]
    lines = list(itertools.islice(io.StringIO(text[: 2**20], newline=None), HEAD_ROWS))

    def merit(delimiter: str) -> tuple[bool, int]:
        try:
            rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
        except csv.Error:
            return False, 0
        widths = collections.Counter(map(len, rows))
        return any(names_picture(_tidy(cell)) for row in rows for cell in row), max(widths.values(), default=0)

    return max(DELIMITERS, key=merit)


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


def _read_json_lines(name: str, text: str) -> Table:
    records = []
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if content.strip(_INVISIBLE):
            try:
                record = json.loads(content.strip(_INVISIBLE), parse_int=str, parse_float=str)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{name}, line {line}, is not a JSON object. Write one object on each line.")
            records.append((line, record))
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if len(keys) * len(records) > max(len(text), 10**6):
        raise InputError(f"The lines of {name} have {len(keys):,} different keys. Give every line the same ones.")
    rows = [Row(line, [_json_cell(record.get(key)) for key in keys]) for line, record in records]
    return Table(name, list(map(_tidy, keys)), rows)


def _json_cell(value: object) -> str:
    return "" if value is None else _tidy(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
