"""Decides which columns of a table hold its labels, and reads them: one column, tags, or a flag for each class."""

import ast
import collections
import contextlib
import functools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from configs.errors import InputError
from configs.sections.layout import Layout
from pipeline.sources.folders import plain_text, some, words
from pipeline.sources.tables import Table

# The first kind that a table has is taken.
LABEL_TITLES = (
    re.compile(r"(class )?(label|class|classe|target|tag|category|categorie|choice)s?( (name|id|index|idx|number)s?)?"),
    re.compile(r"breed|species|diagnosis|dx|classname|classid|finding labels|ground truth|y"),
)
ROW_NUMBER_TITLES = ("", "unnamed 0", "index", "id")
FLAG_WORDS = {"true": "1", "yes": "1", "y": "1", "x": "1", "false": "0", "no": "0", "n": "0"}
PRESENCE = re.compile(r"(is )?(confidence|present|presence|applies|exists)")
MAYBE_PRESENCE = re.compile(
    r"(label )?(is )?(verified|correct|approved|accepted|confirmed|positive|answer|value|absent|negative|negated|"
    r"rejected|wrong|incorrect|denied|not present)"
)
MOST_NUMBERED_CLASSES = 20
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
    if len(columns) == 1 and (not _are_distinct(left := table.column(columns[0])) or as_numbers(left)):
        return LabelColumns((table.header[columns[0]],), is_sure=False)
    return None


def read_labels(table: Table, chosen: LabelColumns, data: Layout) -> list[tuple[str, ...] | None]:
    """Each row's labels, or None where it has none."""
    indices = {table.header[index]: index for title in chosen.titles if (index := table.find(title)) is not None}
    if not indices:
        return [None] * len(table.rows)
    if chosen.are_flags:
        return _read_flags(table, indices, data)
    values = table.column(*indices.values())
    for row, value in zip(table.rows, values, strict=True):
        if value in SPREADSHEET_ERRORS:
            raise InputError(f"{table.name}, line {row.line}, has the label {value}, a spreadsheet's error. Fix it.")
    distinct = set(values) - {""}
    labels = {value: as_list(value) for value in distinct}
    labels |= {value: _as_tags(value, data.label_separator or None) for value in distinct if labels[value] is None}
    if as_numbers(distinct):  # One blank makes pandas write 1 as 1.0.
        labels = {value: (re.sub(r"[.,]0{1,2}$", "", value),) for value in distinct}
    return [labels.get(value) for value in values]


def as_numbers(values: Iterable[str]) -> list[float]:
    """Empty unless all that are filled are numbers. 007 is a code."""
    filled = [value for value in values if value]
    is_numeric = all(re.fullmatch(r"[-+]?(0|[1-9]\d*)?([.,]\d+)?(?<=\d)([eE][-+]?\d+)?", value) for value in filled)
    return [float(value.replace(",", ".")) for value in filled] if is_numeric else []


def measurements(values: list[str], title: str) -> str:
    """Why a column seems to hold measurements and not classes, or empty."""
    numbers = as_numbers(values)
    count, is_titled = len(set(numbers)), re.search("label|class|categor", title.lower())
    are_many = count > MOST_NUMBERED_CLASSES and (not is_titled or 2 * count > len(numbers))
    if not (are_many or (count > 2 and not all(number.is_integer() for number in numbers))):
        return ""
    return (
        f"The column `{title}` holds {count:,} different numbers, from {min(numbers):g} to {max(numbers):g}. To "
        "predict a number, use --config=regression. If each is a class, set data.numbers_as_classes=true."
    )


def read_presence(table: Table, files: int, chosen: LabelColumns, data: Layout) -> tuple[str, list[bool]] | None:
    """The column that affirms or denies each row's label, as Open Images' `Confidence` does, and what it says."""
    if chosen.are_flags or data.presence_column is False or not table.rows:
        return None
    for index, title in enumerate(table.header):
        flags, plain = list(map(_flag, table.column(index))), " ".join(words(title))
        is_given = data.presence_column and table.find(data.presence_column) == index
        if not is_given and (
            data.presence_column or title in chosen.titles or set(flags) not in ({"0", "1"}, {"-1", "1"})
        ):
            continue
        if is_given or PRESENCE.fullmatch(plain):
            if unclear := [
                row.line for row, flag in zip(table.rows, flags, strict=True) if flag not in ("1", "0", "-1")
            ]:
                raise InputError(f"{table.name}, line {unclear[0]}, has neither 0 nor 1 in `{title}`. Write one there.")
            return title, [flag == "1" for flag in flags]
        names = table.column(files)
        if MAYBE_PRESENCE.fullmatch(plain) or len(set(zip(names, flags, strict=True))) > 1.2 * len(set(names)):
            raise InputError(
                f"In {table.name}, the column `{title}` may deny a row's label. If a label holds only where that "
                f"column is 1, true or yes, set data.presence_column to `{title}`. If every label holds, set it to "
                "false. If 1 denies the label, leave those rows out."
            )
    if data.presence_column and table.find(chosen.titles[0]) is not None:
        raise InputError(
            f"data.presence_column is `{data.presence_column}`, but {table.name} has {quoted(table.header)}."
        )
    return None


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
    others = {value: count for value, count in counts.items() if value not in ("1", "0", "-1")}
    is_a_count = len(others) > 1 and all(map(str.isdecimal, others))
    return bool(counts) and not is_a_count and 4 * sum(others.values()) <= counts.total()


def _read_flags(table: Table, indices: dict[str, int], data: Layout) -> list[tuple[str, ...] | None]:
    rows = [{title: _flag(cells[index]) for title, index in indices.items()} for _, cells in table.rows]
    # Where there is no other way to say no, -1 does.
    has_other_no = any(flag in ("0", "") for flags in rows if any(flags.values()) for flag in flags.values())
    uncertain, labels = data.uncertain_flags or (None if has_other_no else "absent"), list[tuple[str, ...] | None]()
    for (line, cells), flags in zip(table.rows, rows, strict=True):
        for title, flag in flags.items():
            if flag not in ("1", "0", "") and not (flag == "-1" and uncertain):
                hint = "Write 0 or 1 there, or name the label's column in data.label_column."
                if flag == "-1":
                    hint = (
                        "Say what it means: set data.uncertain_flags to absent, present, or skip to leave the row out."
                    )
                raise InputError(
                    f"{table.name}, line {line}, has `{cells[indices[title]]}` in the flag column `{title}`. {hint}"
                )
        is_unlabelled = not any(flags.values()) or (uncertain == "skip" and "-1" in flags.values())
        present = ("1", "-1") if uncertain == "present" else ("1",)
        labels.append(None if is_unlabelled else tuple(title for title, flag in flags.items() if flag in present))
    return labels


def _as_tags(value: str, separator: str | None) -> tuple[str, ...]:
    value = plain_text(value)
    parts = value.replace("\xa0", " ").split(separator) if separator else [value]
    return tuple(filter(None, (" ".join(part.split()) for part in parts)))


def as_list(value: str) -> tuple[str, ...] | None:
    """A list as JSON or pandas writes it, or Label Studio's {"choices": [...]}."""
    if value[:1] + value[-1:] not in ("[]", "{}"):
        return None
    for parse in (json.loads, lambda text: ast.literal_eval(re.sub(r"'\s+'", "', '", text))):  # NumPy prints no commas.
        with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            items = parse(value)
            items = next(iter(items.values())) if isinstance(items, dict) and len(items) == 1 else items
            if isinstance(items, list) and all(isinstance(item, str | int) for item in items):
                return tuple(plain_text(str(item).strip()) for item in items)
    return None
