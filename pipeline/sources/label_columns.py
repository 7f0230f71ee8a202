"""Decides which columns of a table hold its labels, and reads them: one column, tags, or a flag for each class."""

import ast
import collections
import functools
import re
from typing import NamedTuple

from configs.errors import InputError
from configs.sections.layout import Layout
from pipeline.sources.folders import some, words
from pipeline.sources.tables import Table

# The first kind that a table has is taken.
LABEL_TITLES = (
    re.compile(r"(class )?(label|class|classe|target|tag|category|categorie)s?( (name|id|index|idx|number)s?)?"),
    re.compile(r"breed|species|diagnosis|dx|classname|classid|finding labels|ground truth|y"),
)
ROW_NUMBER_TITLES = ("", "unnamed 0", "index", "id")
FLAG_WORDS = {"true": "1", "yes": "1", "y": "1", "x": "1", "false": "0", "no": "0", "n": "0"}
NEGATIONS = frozenset({"no", "not", "non", "without"})
SPREADSHEET_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"})


class LabelColumns(NamedTuple):
    titles: tuple[str, ...]
    are_flags: bool = False
    is_sure: bool = True  # False where it was taken only for being the last column left.

    def __str__(self) -> str:
        return f"{'flag columns' if self.are_flags else 'column'} {quoted(self.titles)}"


def quoted(titles: list[str] | tuple[str, ...], most: int = 4) -> str:
    return some((f"`{title}`" for title in titles), most)


def open_columns(table: Table, taken: set[int | None]) -> list[int]:
    """The columns that may be labels: not the file's, the split's or the group's, nor row numbers."""

    def counts_rows(index: int) -> bool:
        return " ".join(words(table.header[index])) in ROW_NUMBER_TITLES and _are_distinct(table.column(index))

    def has_a_say(index: int) -> bool:
        """An empty `label` must not hand its part to another column."""
        return any(table.column(index)) or bool(LABEL_TITLES[0].fullmatch(" ".join(words(table.header[index]))))

    return [i for i in range(len(table.header)) if i not in taken and not counts_rows(i) and has_a_say(i)]


def choose_columns(table: Table, columns: list[int], data: Layout) -> LabelColumns | None:
    """None where the table doesn't make it plain."""
    if data.label_column:
        titles = (data.label_column,) if isinstance(data.label_column, str) else data.label_column
        if any(table.find(title) is None for title in titles):
            return None
        return LabelColumns(titles, are_flags=len(titles) > 1)
    flags = [index for index in columns if _holds_flags(table.column(index))]
    for pattern in LABEL_TITLES:
        named = [index for index in columns if pattern.fullmatch(" ".join(words(table.header[index])))]
        if named and len(flags) == len(columns) > 2:  # `target` may be the label, or one of several classes.
            return None
        if named:
            # label and label_name may say one thing twice.
            values = [table.column(index) for index in named]
            if any(len(set(column)) != len(set(zip(*values, strict=True))) for column in values):
                return None
            return LabelColumns((table.header[min(named, key=lambda i: max(table.column(i)).isdigit())],))
    if len(flags) > 1 and 2 * len(flags) > len(columns):
        return LabelColumns(tuple(table.header[index] for index in flags), are_flags=True)
    if len(columns) == 1 and not _are_distinct(values_left := table.column(columns[0])):
        is_measure = len(set(values_left)) > 20 and any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", v) for v in values_left)
        return None if is_measure else LabelColumns((table.header[columns[0]],), is_sure=False)
    return None


def read_labels(table: Table, chosen: LabelColumns, data: Layout) -> list[tuple[str, ...] | None]:
    """Each row's labels, or None where it has none."""
    indices = {table.header[index]: index for title in chosen.titles if (index := table.find(title)) is not None}
    if not indices:
        return [None] * len(table.rows)
    if chosen.are_flags:
        return _read_flags(table, indices)
    values = table.column(*indices.values())
    for row, value in zip(table.rows, values, strict=True):
        if value in SPREADSHEET_ERRORS:
            raise InputError(f"{table.name}, line {row.line}, has the label {value}, a spreadsheet's error. Fix it.")
    distinct = set(values) - {""}
    lists = {value: _as_list(value) for value in distinct}
    if lists and all(tags is not None for tags in lists.values()):
        return [lists.get(value) for value in values]
    labels = {value: _as_tags(value, data.label_separator or None) for value in distinct}
    return [labels.get(value) for value in values]


def suggest_separator(classes: tuple[str, ...]) -> str | None:
    """A character that parts the classes' names into fewer or recurring ones."""
    for separator in "|;, ":
        parts = [{part.strip() for part in name.split(separator)} - {""} for name in classes]
        counts = collections.Counter(part for found in parts for part in found)
        joined = [found for found in parts if len(found) > 1]
        # Beside `tumor`, `no tumor` is a class. Among many breeds, so is `border collie` beside `collie`.
        joined = [found for found in joined if NEGATIONS.isdisjoint(map(str.lower, found))]
        echoes = sum(not found.isdisjoint(classes) for found in joined)
        if joined and (len(counts) <= len(classes) or 2 * echoes >= len(joined) or separator in "|;"):
            return separator
    return None


def _are_distinct(values: list[str]) -> bool:
    return len(set(values)) == len(values) > 2


@functools.lru_cache(maxsize=1024)
def _flag(value: str) -> str:
    """1, 0 or -1, however it is spelled: TRUE, 1.0, or NumPy's 1.000e+00. Anything else stays as it is."""
    try:
        return {1.0: "1", 0.0: "0", -1.0: "-1"}.get(float(re.sub(r",(00?)$", r".\1", value)), value)
    except ValueError:
        return FLAG_WORDS.get(value.lower(), value)


def _holds_flags(values: list[str]) -> bool:
    """Mostly, at least: a stray n/a among flags is an error to report, and doesn't make the column something else."""
    counts = collections.Counter(_flag(value) for value in values if value)
    flags = ("1", "0") if "0" in counts else ("1", "-1")
    others = {value: count for value, count in counts.items() if value not in flags}
    is_a_count = len(others) > 1 and all(map(str.isdecimal, others))
    return bool(counts) and not is_a_count and 4 * sum(others.values()) <= counts.total()


def _read_flags(table: Table, indices: dict[str, int]) -> list[tuple[str, ...] | None]:
    distinct = {_flag(value) for index in indices.values() for value in set(table.column(index))}
    unset = "0" if "0" in distinct else "-1" if "-1" in distinct else ""
    labels: list[tuple[str, ...] | None] = []
    for line, cells in table.rows:
        flags = {title: _flag(cells[index]) for title, index in indices.items()}
        if not any(flags.values()):
            labels.append(None)
            continue
        for title, flag in flags.items():
            if flag not in ("1", unset):
                raise InputError(
                    f"{table.name}, line {line}, has `{cells[indices[title]]}` in the flag column `{title}`. "
                    "Write 0 or 1 there, or name the label's column in data.label_column."
                )
        labels.append(tuple(title for title, flag in flags.items() if flag == "1"))
    return labels


def _as_tags(value: str, separator: str | None) -> tuple[str, ...]:
    parts = value.replace("\xa0", " ").split(separator) if separator else [value]
    return tuple(filter(None, (" ".join(part.split()) for part in parts)))


def _as_list(value: str) -> tuple[str, ...] | None:
    """A list as JSON or pandas writes it."""
    if not (value.startswith("[") and value.endswith("]")) or "\\" in value:
        return None
    try:
        items = ast.literal_eval(re.sub(r"'\s+'", "', '", value))  # NumPy prints no commas.
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    is_flat = isinstance(items, list) and all(isinstance(item, str | int) for item in items)
    return tuple(str(item).strip() for item in items) if is_flat else None
