"""Reads a regression's labels: which columns hold them, and numbers as people write them."""

import json
import re
from collections.abc import Sequence

from configs.errors import InputError
from configs.sections.layout import Layout
from pipeline.fields import spell_values
from pipeline.sources.folders import words
from pipeline.sources.groups import is_id_title
from pipeline.sources.label_columns import LabelColumns, quoted
from pipeline.sources.tables import Table

TITLES = re.compile(r"(label|target|value|y|ground truth)s?")
LARGEST = 1e15  # Its square must fit in float32.
_FORM = r"[-+]?(?=[.,]?\d)(\d*|[1-9]\d{{0,2}}([{0}' \xa0\u202f\u2019]\d{{3}})+)([{1}]\d*)?([eE][-+]?\d+)?"
_BY_MARK = {
    "point": re.compile(_FORM.format(",", "."), re.ASCII),
    "comma": re.compile(_FORM.format(".", ","), re.ASCII),
}


def readings(cell: str) -> dict[str, float]:
    """What a cell means, by each decimal mark that fits it. 1,250 has two meanings, and text has none."""
    cell = cell.replace("\u2212", "-")
    plain = {"point": cell, "comma": cell.replace(".", "").replace(",", ".")}
    fitting = (mark for mark, form in _BY_MARK.items() if form.fullmatch(cell))
    return {mark: float(re.sub(r"[^-+\d.eE]", "", plain[mark])) + 0.0 for mark in fitting}


def parse(cells: Sequence[str], places: Sequence[str], mark: str | None = None) -> list[float | None]:
    """A column's numbers, and None for a blank. Its other cells settle one that has two meanings."""
    found = {cell: readings(cell) for cell in set(cells)}
    shown = {next(iter(own)) for own in found.values() if len(own) == 1}
    mark, numbers = mark or (min(shown) if len(shown) == 1 else None), list[float | None]()
    for cell, place in zip(cells, places, strict=True):
        own = found[cell]
        if cell and not (own and abs(min(own.values())) < LARGEST):
            raise InputError(
                f"{place} has `{cell[:80]}` where a number under {LARGEST:g} belongs. Write the number alone, or leave "
                "it blank if it is unknown."
            )
        if len(set(own.values())) > 1 and not mark and ("," in cell or shown):
            raise InputError(
                f"{place} has `{cell}`, which may be {min(own.values(), key=abs):g} or {max(own.values(), key=abs):g}. "
                "Write it with a decimal point and no other mark, or set data.decimal_mark to comma or point."
            )
        numbers.append(own.get(mark or "point", next(iter(own.values()), None)))
    return numbers


def choose_columns(table: Table, columns: list[int], data: Layout) -> LabelColumns | None:
    """None where the table doesn't make it plain."""
    if data.label_column:
        titles = (data.label_column,) if isinstance(data.label_column, str) else data.label_column
        return None if None in map(table.find, titles) else LabelColumns(titles)
    found = numeric_titles(table, columns)
    found = [title for title in found if TITLES.fullmatch(" ".join(words(title)))] or found
    return LabelColumns(tuple(found)) if len(found) == 1 else None


def numeric_titles(table: Table, columns: list[int]) -> list[str]:
    """Mostly numeric, at least: a stray word is an error to report, and doesn't make the column something else."""
    filled = {table.header[index]: [cell for cell in table.column(index) if cell][:1000] for index in columns}
    found = [title for title, cells in filled.items() if 2 * sum(map(bool, map(readings, cells))) > len(cells)]
    return [title for title in found if not is_id_title(title)] or list(filled)[: len(filled) == 1]


def read_labels(table: Table, titles: Sequence[str], data: Layout) -> list[tuple[str, ...] | None]:
    """Each row's numbers as one text, or None where any is blank."""
    columns = []
    for title in titles:
        cells = [""] * len(table.rows) if (index := table.find(title)) is None else table.column(index)
        places = [f"{table.name}, line {row.line}, column `{title}`," for row in table.rows]
        columns.append(parse(cells, places, data.decimal_mark))
    rows = ([number for number in row if number is not None] for row in zip(*columns, strict=True))
    return [(spell_values(row, titles),) if len(row) == len(titles) else None for row in rows]


def from_text(text: str, targets: Sequence[str], place: str, mark: str | None = None) -> tuple[float, ...]:
    """The inverse of `spell_values`. Several numbers may also be listed in their order, with `;` between them."""
    cells = [cell.strip() for cell in text.split(";")]
    if named := as_object(text):
        cells = [str(named.get(name, "")) for name in targets]
    numbers = [own for cell in cells for own in parse([cell], [place], mark) if own is not None]
    if len(numbers) != len(targets) or len(cells) != len(targets):
        example = spell_values(range(1, len(targets) + 1), targets)
        raise InputError(
            f"{place} has `{text[:80]}`, but needs a number for {quoted([*targets])}. Write it as {example}."
        )
    return tuple(numbers)


def as_object(text: str) -> dict[str, object]:
    try:
        return dict(json.loads(text)) if text.startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
