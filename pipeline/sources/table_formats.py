"""Reads the cells of a CSV, a workbook, a Parquet file or JSON. Every value becomes text."""

import collections
import csv
import functools
import io
import itertools
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from configs.errors import InputError
from pipeline.sources.items import MAX_TEXT_BYTES, SourceFile

TABLE_NAME = re.compile(r"\.([ct]sv|txt|json|jsonl|ndjson|xls[xm]|parquet)$", re.IGNORECASE)
DELIMITERS = "\t;,|"
HEAD_ROWS = 200
MAX_CELLS = 20_000_000
_INVISIBLE = " \t\r\n\xa0\u200b\u3000\ufeff\x1a"
_GUARDED = re.compile(r'="(.*)"|\'([-+=@\d][^\']*)')


class Row(NamedTuple):
    line: int
    cells: list[str]  # Up to the last one that is filled.


class Sheet(NamedTuple):
    name: str
    rows: list[Row]
    header: list[str] | None = None  # Where the format has one apart from its rows.


def read_sheets(file: SourceFile, encoding: str | None, is_key: Callable[[str], bool]) -> list[Sheet]:
    """`is_key` tells a cell that is expected, such as a file's name. It shows which delimiter is the right one."""
    name, suffix = file.name, file.name.lower().rpartition(".")[2]
    if suffix in ("xlsx", "xlsm", "parquet"):
        content = io.BytesIO(file.read_whole())
        try:
            return _parquet(name, content) if suffix == "parquet" else _workbook(name, content)
        except InputError:
            raise
        except Exception as error:  # Neither library's errors share a narrower class.
            raise InputError(f"{name} is cut short, locked or of another format ({error}). Save it again.") from None
    text = file.text(encoding)
    if suffix in ("json", "jsonl", "ndjson"):
        return [_json(name, text, is_lines=suffix != "json")]
    return [csv_sheet(name, text, is_key)]


def csv_sheet(name: str, text: str, is_key: Callable[[str], bool]) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A mask's run lengths can fill a cell.
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"{name}, line {line}, holds a NUL. Remove it, or set data.text_encoding if it is utf-16-le.")
    return Sheet(name, _rows(name, _csv(name, text, _delimiter(text, is_key))))


def parse_json(name: str, text: str, first_line: int = 1, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}, line {first_line + getattr(error, 'lineno', 1) - 1}, is not JSON. Fix it.") from None


def tidy(cell: Any) -> str:
    if not isinstance(cell, str):
        if cell is None or isinstance(cell, bytes) or (isinstance(cell, float) and math.isnan(cell)):
            return ""
        return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else str(cell)
    cell = cell.strip(_INVISIBLE)
    # Spreadsheets guard text such as 007 with ="007" or '007.
    guarded = _GUARDED.fullmatch(cell) if cell[:1] in "='" else None
    return (guarded[1] or guarded[2] or "") if guarded else str(cell)


def _rows(name: str, numbered: Iterable[tuple[int, Iterable[Any]]]) -> list[Row]:
    rows, count, known = [], 0, dict[str, str]()
    for line, values in numbered:
        cells = [known.setdefault(cell, cell) for cell in map(tidy, values)]  # A label is held once.
        _check_size(name, count := count + len(cells))
        while cells and not cells[-1]:
            cells.pop()
        rows += [Row(line, cells)] if cells else []
    return rows


def _check_size(name: str, cells: int, unpacked_bytes: int = 0) -> None:
    if cells > MAX_CELLS or unpacked_bytes > 4 * MAX_TEXT_BYTES:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells, or unpacks to over 1 GB. Keep only names and labels.")


def _csv(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            # An open quote takes in the rest of the file, down to its last line break.
            if reader.line_num > line and cells[-1].endswith("\n") and delimiter in cells[-1]:
                raise csv.Error("a double quote is not closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}, is not CSV ({error}). Fix that line.") from None


def _delimiter(text: str, is_key: Callable[[str], bool]) -> str:
    if declared := re.match(r'"?sep=(.)"?\s', text):
        return declared[1]
    lines = list(itertools.islice(io.StringIO(text[: 2**20], newline=None), HEAD_ROWS))

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        try:
            rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
        except csv.Error:
            return False, False, 0
        has_keys, widths = any(is_key(tidy(cell)) for row in rows for cell in row), collections.Counter(map(len, rows))
        return has_keys, delimiter != " ", max(widths.values(), default=0)

    # Names and labels hold spaces more often than they are parted by them.
    return max(DELIMITERS + " " * (not any(is_key(tidy(line)) for line in lines)), key=merit)


def _workbook(name: str, content: io.BytesIO) -> list[Sheet]:
    import openpyxl

    _check_size(name, 0, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
    found = {}
    for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Some programs state them wrongly.
        if sheet.sheet_state == "visible" and (rows := _rows(name, enumerate(sheet.values, 1))):
            found[f"{name}#{sheet.title}"] = rows
    return [Sheet(own if len(found) > 1 else name, rows) for own, rows in found.items()]


def _parquet(name: str, content: io.BytesIO) -> list[Sheet]:
    from pyarrow import parquet

    file = parquet.ParquetFile(content)
    facts, titles = file.metadata, [title for title in file.schema_arrow.names if not title.startswith("__index_level")]
    unpacked = sum(facts.row_group(number).total_byte_size for number in range(facts.num_row_groups))
    _check_size(name, facts.num_rows * len(titles), unpacked)
    records = (record.values() for batch in file.iter_batches(4096, columns=titles) for record in batch.to_pylist())
    return [Sheet(name, _rows(name, enumerate(records, 1)), list(map(tidy, titles)))]


def _json(name: str, text: str, *, is_lines: bool) -> Sheet:
    """An object on each line, a list of objects, or one object with a key for each file."""
    parse = functools.partial(parse_json, name, parse_int=str, parse_float=str)  # 1.10 is another code than 1.1.
    if is_lines:
        lines = ((line, own.strip(_INVISIBLE)) for line, own in enumerate(io.StringIO(text, newline=None), 1))
        records = [(line, parse(own, line)) for line, own in lines if own]
    elif isinstance(whole := parse(text), dict):
        cells = ({"file": key} | (own if isinstance(own, dict) else {"label": own}) for key, own in whole.items())
        records = list(enumerate(cells, 1))
    else:
        records = list(enumerate(whole if isinstance(whole, list) else [whole], 1))
    for line, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"{name}, {'line' if is_lines else 'entry'} {line}, is not a JSON object. Write one there."
            )
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if len(keys) * len(records) > max(len(text), 10**6):
        raise InputError(f"The objects in {name} have {len(keys):,} different keys. Give them all the same ones.")
    _check_size(name, len(keys) * len(records))
    return Sheet(name, _rows(name, ((line, map(own.get, keys)) for line, own in records)), list(map(tidy, keys)))
