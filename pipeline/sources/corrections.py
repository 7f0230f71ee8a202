"""root/corrections.csv: the user's decisions about labels, and which file each row is about. See docs/review.md."""

import collections
import contextlib
import difflib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from configs.errors import InputError
from pipeline.files import storage
from pipeline.sources import index, table_formats
from pipeline.sources.folders import plain_text
from pipeline.sources.items import MAX_TEXT_BYTES, SourceFile
from pipeline.sources.label_columns import quoted
from pipeline.sources.tables import as_table

NAME = "corrections.csv"
COLUMNS = ("file", "label", "action", "was", "checksum", "copies", "date")
RELABEL, ADD, CONFIRM, EXCLUDE = ACTIONS = ("relabel", "add", "confirm", "exclude")

Row = dict[str, str]  # By column: all of COLUMNS, and the user's own.


class Corrections(NamedTuple):
    rows: tuple[Row, ...] = ()
    remarks: tuple[str, ...] = ()  # Lines that start with #.

    @classmethod
    def parse(cls, content: bytes, name: str = NAME) -> "Corrections":
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{name} is over {MAX_TEXT_BYTES // 2**20} MB. Keep one row for each file.")
        try:
            text = content.decode("utf-8-sig")
        except UnicodeError:
            raise InputError(f"{name} is not UTF-8 text. Save it as “CSV UTF-8”.") from None
        table = as_table(table_formats.csv_sheet(name, text, _is_title), _is_title, "file")
        titles = [title.lower() if title.lower() in COLUMNS else index.from_cell(title) for title in table.header]
        if titles and any(titles.count(title) != 1 for title in ("file", "label", *filter(None, titles))):
            raise InputError(
                f"{name} needs a first line with the titles `file` and `label`, and no title twice. "
                f"It has {quoted(table.header, 12)}."
            )
        rows = []
        for line, cells in table.rows:
            row = dict.fromkeys(COLUMNS, "") | dict(zip(titles, map(index.from_cell, cells), strict=True))
            row["action"] = row["action"].lower()
            if row["action"] not in ("", *ACTIONS):
                raise InputError(f"{name}, line {line}, has the action `{row['action']}`. Use {', '.join(ACTIONS)}.")
            if not (row["file"] and (row["label"] or row["action"] in (CONFIRM, EXCLUDE))):
                raise InputError(
                    f"{name}, line {line}, needs a file and its label. To leave an image out, write `{EXCLUDE}` in a "
                    "column `action`."
                )
            rows.append(row)
        used, lines = {row.line for row in table.rows}, enumerate(text.splitlines(), 1)
        return cls(tuple(rows), tuple(own for line, own in lines if own.startswith("# ") and line not in used))

    def to_csv(self) -> bytes:
        titles = list(dict.fromkeys([*COLUMNS, *(title for row in self.rows for title in row if title)]))
        table = index.to_csv(titles, ([row.get(title, "") for title in titles] for row in self.rows))
        return "".join(f"{line}\n" for line in self.remarks).encode() + table


def read(folder: str) -> bytes:
    """Empty where there is no such file."""
    try:
        return storage.read_bytes(storage.join(folder, NAME), 0, MAX_TEXT_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return b""


def reviewed(root: str | None) -> set[str]:
    """The files that the user has decided on, which are no suspects any more."""
    with contextlib.suppress(InputError):  # `shardline run` and the page report a file that cannot be read.
        return {_spelling(row["file"]) for row in Corrections.parse(read(root) if root else b"").rows}
    return set()


class Matcher:
    """Finds a row's file by its name or, after a rename, by its content."""

    def __init__(self, files: Iterable[SourceFile], address: Callable[[str], str]) -> None:
        self._address, self._named = address, dict[str, SourceFile]()
        self.copies: dict[str | None, list[SourceFile]] = collections.defaultdict(list)
        for file in {file.name: file for file in files}.values():
            self._named[_spelling(file.name)] = self._named[_spelling(address(file.name))] = file
            self.copies[file.checksum].append(file)

    def named(self, row: Row) -> SourceFile | None:
        name = _spelling(row["file"])
        return self._named.get(name) or self._named.get(self._address(name))

    def match(self, rows: Iterable[Row]) -> tuple[dict[str, Row], list[Row]]:
        """Each file's row, by the file's name, and the rows that fit no file. Of two for one file, the last counts."""
        found, moved, lost = {}, {}, []
        for row in rows:
            if (file := self.named(row)) and row["checksum"] in ("", file.checksum):
                found[file.name] = row
            else:
                moved[row["file"], row["checksum"]] = row
        for row in moved.values():
            copies = self.copies.get(row["checksum"], [])
            free = [file.name for file in copies if file.name not in found]
            # With fewer copies than there were, this one was deleted, and its row must not pass to a twin.
            if free and len(copies) >= (int(row["copies"]) if row["copies"].isdecimal() else 1):
                found[difflib.get_close_matches(row["file"], free[:100], 1, 0)[0]] = row
            else:
                lost.append(row)
        return found, lost


def _is_title(cell: str) -> bool:
    return cell.lower() == "file"


def _spelling(name: str) -> str:
    return plain_text(name).replace("\\", "/").removeprefix("./")
