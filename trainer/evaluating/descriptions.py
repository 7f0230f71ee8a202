"""What a dataset says of a split's examples besides their pixels: their ids, and the slices that they fall in."""

import collections
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.artifacts.evaluations import BY_CLASS, BY_SIZE
from pipeline.dataset import Dataset
from pipeline.formats import records
from pipeline.preparation import leaks
from pipeline.schema import COLUMNS, GROUP, RUN

MOST_VALUES = 50  # Of one column. Rarer ones share a slice.
MOST_SIZES, MOST_VIEWS = 8, 20
MOST_EXACT_NUMBERS = 12  # A column with more is cut at its quartiles.
OTHERS, BLANK = "(others)", "(blank)"

Slices = dict[tuple[str, str], np.ndarray]  # The rows in each slice, by what it is sliced by and its value.


class Descriptions(NamedTuple):
    ids: list[str]
    files: list[str]
    slices: Slices
    groups: np.ndarray | None  # As `groups` gives them.
    things: np.ndarray  # The same, but only for small groups that are no runs of files: those show one thing.
    group_names: list[bytes]


def read(dataset: Dataset, split: str) -> Descriptions:
    schema, ids, group_names = dataset.schema, list[str](), list[bytes]()
    members: dict[int, list[int]] = collections.defaultdict(list)
    columns: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for row, payload in enumerate(dataset.payloads(split)):
        fields = records.decode_features(payload)
        ids.append(fields["id"][0].decode())
        group_names.append(_group_name(fields))
        for label in schema.classes_in(fields):
            members[label].append(row)
        for name, cell in json.loads(fields.get(COLUMNS, [b"{}"])[0]).items():
            columns[name][row] = cell
    slices = {(BY_CLASS, schema.classes[label]): np.array(members[label]) for label in sorted(members)}
    if (facts := dataset.facts(split)) and facts["size"].all():
        slices |= _grouped(BY_SIZE, name_sizes(facts["size"][:, ::-1]))
    for name, cells in columns.items():
        by = f"column {name}" if name in (BY_CLASS, BY_SIZE) else name
        slices |= _grouped(by, name_cells([cells.get(row, "") for row in range(len(ids))]))
    return Descriptions(
        ids, dataset.file_names(split), slices, _numbered(group_names), _things(group_names), group_names
    )


def groups(dataset: Dataset, split: str, *, with_runs: bool = True) -> np.ndarray | None:
    """A number for each example that it shares with its copies and its group. None if every example is alone."""
    names = (_group_name(records.decode_features(payload)) for payload in dataset.payloads(split))
    return _numbered(name if with_runs or not name.startswith(RUN.encode()) else b"" for name in names)


def _things(names: list[bytes]) -> np.ndarray:
    sizes = collections.Counter(names)
    return leaks.first_named(
        b"" if sizes[name] > MOST_VIEWS or name.startswith(RUN.encode()) else name for name in names
    )


def _group_name(fields: dict[str, list[Any]]) -> bytes:
    return fields.get(GROUP, [b""])[0]


def _numbered(names: Iterable[bytes]) -> np.ndarray | None:
    numbers = leaks.first_named(names)
    return numbers if len(np.unique(numbers)) < len(numbers) else None


def name_sizes(sizes: np.ndarray) -> list[str]:
    """From widths and heights: each size if there are few, and otherwise the octave of the shorter side."""
    if len(np.unique(sizes, axis=0)) <= MOST_SIZES:
        return [f"{width}x{height}" for width, height in sizes.tolist()]
    octaves = (1 << side.bit_length() - 1 for side in sizes.min(axis=1).tolist())
    return [f"{least} to {2 * least - 1} px" for least in octaves]


def name_cells(cells: Sequence[str]) -> list[str]:
    """The slice of each cell of a column. None at all for a column of names, where no value comes twice."""
    counts = collections.Counter(cell for cell in cells if cell)
    numbers = _as_numbers(counts) if len(counts) > MOST_EXACT_NUMBERS else None
    if numbers:
        values = np.array([numbers[cell] for cell in cells if cell])
        quarters = np.searchsorted(np.quantile(values, (0.25, 0.5, 0.75)), values)
        names = {n: f"{values[quarters == n].min():.10g} to {values[quarters == n].max():.10g}" for n in set(quarters)}
        named = (names[quarter] for quarter in quarters)
        return [next(named) if cell else BLANK for cell in cells]
    if len(counts) > MOST_EXACT_NUMBERS and max(counts.values()) == 1:
        return []
    kept = dict(counts.most_common(MOST_VALUES))
    return [cell if cell in kept else OTHERS if cell else BLANK for cell in cells]


def _as_numbers(cells: Iterable[str]) -> dict[str, float] | None:
    try:
        numbers = {cell: float(cell) for cell in cells}
    except ValueError:
        return None
    return numbers if np.isfinite(list(numbers.values())).all() else None


def _grouped(by: str, values: Sequence[str]) -> Slices:
    members = collections.defaultdict(list)
    for row, value in enumerate(values):
        members[value].append(row)
    return {(by, value): np.array(members[value]) for value in sorted(members)}
