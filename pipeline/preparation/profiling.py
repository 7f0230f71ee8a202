"""Measures a dataset for drift, and finds the examples that another model was trained on."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from pipeline import tasks
from pipeline.artifacts import profiles
from pipeline.artifacts.profiles import Profile, Space
from pipeline.dataset import Dataset
from pipeline.files.content_cache import Table
from pipeline.formats import records
from pipeline.formats.masks import IGNORED
from pipeline.schema import Schema
from pipeline.statistics import shifts
from pipeline.statistics.shifts import Moments

SAMPLE = 2048  # Training examples are stored shuffled, so the first ones are a fair sample.
LEAST_IN_A_CLASS = 5
MEASURED_SIDE, LAYOUT_SIDE, COLOUR_LEVELS = 64, 4, 4
_COLOURS = {1: ("brightness",), 3: ("red", "green", "blue")}


def measure(dataset: Dataset, features: Space | None = None) -> Profile:
    schema, table = dataset.schema, dataset.facts("train")
    numbers: dict[str, dict[str, list[float]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    looks, labels = [], []
    for example in itertools.islice(dataset.examples("train"), SAMPLE if schema.holds_images else 0):
        for group, name, value in _numbers(example, schema):
            numbers[group][name].append(value)
        looks.append(_look(_planes(example[schema.input_field], schema)))
        labels.append(_labels(example, schema))
    groups = {group: {name: shifts.moments(np.array(v)) for name, v in own.items()} for group, own in numbers.items()}
    counts = dataset.manifest.get("statistics", {}).get("class_counts", {}).values()
    hashes = _hashes(dataset, "train", table, with_names=table is None)
    return Profile(
        data_digest=dataset.content_digest,
        kind=schema.kind,
        recipe=_recipe(schema),
        examples=sum(map(dataset.as_stored.count, dataset.as_stored.splits)),
        has_one_label=tasks.find(schema).has_one_class,
        class_counts={name: sum(by_class.get(name, 0) for by_class in counts) for name in schema.classes},
        **{group: groups.get(group, {}) for group in ("pixel_shares", "channels", "contrasts")},
        sizes=_sizes(dataset, table),
        looks=space(schema.fit, np.array(looks), labels, schema.classes) if looks else None,
        features=features,
        trained_on={kind: profiles.pack(values) for kind, values in hashes.items()},
    )


def measure_input(pixels: np.ndarray, size: tuple[int, ...], schema: Schema) -> dict[str, list[float]]:
    """Of an image to predict, as a dataset would give it. `size` is the height and width that it came in."""
    planes, field = _planes(pixels, schema), schema.input_field
    numbers = {f"{group}/{name}": [float(value)] for group, name, value in _picture_numbers(field, planes)}
    numbers |= {"sizes/height": [math.log(size[0])], "sizes/width": [math.log(size[1])]}
    return numbers | {"looks": _look(planes).round(4).tolist()}


def of_inputs(measured: list[dict[str, list[float]]], like: Profile, schema: Schema) -> Profile:
    """`like`, with what `measure_input` found in place of its own inputs' numbers."""
    groups: dict[str, dict[str, Moments]] = collections.defaultdict(dict)
    for key in measured[0].keys() - {"looks"}:
        group, _, name = key.partition("/")
        groups[group][name] = shifts.moments(np.array([numbers[key] for numbers in measured]))
    looks = space(schema.fit, np.array([numbers["looks"] for numbers in measured]), [], ())
    return like.model_copy(update={**groups, "looks": looks})


def feature_space(maker: str, features: Dataset, pooled: Callable[[np.ndarray], np.ndarray]) -> Space:
    """Of a dataset of frozen features."""
    field, rows, labels = features.schema.input_field, [], []
    for example in itertools.islice(features.examples("train"), SAMPLE):
        rows.append(pooled(example[field]))
        labels.append(_labels(example, features.schema))
    return space(maker, np.array(rows), labels, features.schema.classes)


def space(maker: str, rows: np.ndarray, labels: list[list[int]], classes: tuple[str, ...]) -> Space:
    rows, members = rows.astype(np.float64), collections.defaultdict(list)
    for row, own in enumerate(labels):
        for label in own:
            members[classes[label]].append(row)
    large = {name: own for name, own in members.items() if len(own) >= LEAST_IN_A_CLASS}
    # Fewer examples make the estimate wild, so no class is taken to vary in more ways than the whole was seen to.
    most = shifts.effective_dimensions(rows)
    by_class = {
        name: shifts.moments(rows[own], shifts.effective_dimensions(rows[own], most))
        for name, own in sorted(large.items())
    }
    return Space(maker=f"{maker} {rows.shape[1]}", whole=shifts.moments(rows, most), classes=by_class)


def seen_rows(served: Profile, dataset: Dataset, split: str) -> np.ndarray:
    """The places in a split of the examples that were among a profile's training examples."""
    known = {kind: profiles.unpack(text) for kind, text in served.trained_on.items()}
    if served.recipe == _recipe(dataset.schema):  # Names can deceive, so they count only where pixels cannot.
        known.pop("name", None)
    own = _hashes(dataset, split, dataset.facts(split), with_names="file" not in known)
    matches = [np.isin(own[kind], known[kind]) & (own[kind] != 0) for kind in own.keys() & known.keys()]
    return np.flatnonzero(np.any(matches, axis=0))


def _recipe(schema: Schema) -> str:
    return f"{schema.describe()}, {schema.storage}, {schema.interpolation}"


def _labels(example: dict[str, Any], schema: Schema) -> list[int]:
    """The classes of the image as a whole."""
    whole = ((field, example[name]) for name, field in schema.fields.items() if not field.is_spatial)
    return [label for field, value in whole for label in field.classes_in(field.to_row(value))]


def _numbers(example: dict[str, Any], schema: Schema) -> Iterator[tuple[str, str, float]]:
    greys = []
    for field in schema.images:
        planes = _planes(example[field], schema)
        yield from _picture_numbers(field, planes)
        greys.append(planes.mean(axis=0))
    if len(greys) == 2:
        yield "contrasts", "difference of input and target", np.abs(greys[0] - greys[1]).mean()
    for field in (name for name, own in schema.spatial.items() if own.is_categorical):
        counts = np.bincount(example[field].ravel(), minlength=IGNORED)[: len(schema.classes)]
        for name, share in zip(schema.classes, counts / max(1, counts.sum()), strict=True):
            yield "pixel_shares", name, share


def _picture_numbers(field: str, planes: np.ndarray) -> Iterator[tuple[str, str, float]]:
    for colour, plane in zip(_COLOURS[len(planes)], planes, strict=True):
        yield "channels", f"{field} {colour}", plane.mean()
    yield "contrasts", f"{field} contrast", planes.mean(axis=0).std()


def _planes(pixels: np.ndarray, schema: Schema) -> np.ndarray:
    """[channel, height, width] in 0-1. Some of a large image's pixels tell as much as all."""
    stride = max(1, min(pixels.shape[:2]) // MEASURED_SIDE) | 1  # An even one could keep in step with a pattern.
    planes = np.ascontiguousarray(pixels[::stride, ::stride].transpose(2, 0, 1), np.float32)
    return np.asarray(schema.input.stretch(planes / np.float32(schema.input.white)))


def _look(planes: np.ndarray) -> np.ndarray:
    """Features that need no network: a histogram of colours, and where the light lies."""
    levels = np.minimum(planes * COLOUR_LEVELS, COLOUR_LEVELS - 1).astype(int).reshape(len(planes), -1)
    counts = np.bincount(COLOUR_LEVELS ** np.arange(len(planes)) @ levels, minlength=COLOUR_LEVELS ** len(planes))
    layout = Image.fromarray(planes.mean(axis=0)).resize((LAYOUT_SIDE, LAYOUT_SIDE), Image.Resampling.BOX)
    return np.concatenate([np.sqrt(counts / counts.sum()), np.ravel(layout) - np.mean(layout)])


def _sizes(dataset: Dataset, table: Table | None) -> dict[str, Moments]:
    """In logarithms, so that a shift is a ratio."""
    listed = dataset.manifest.get("statistics", {}).get("source_sizes", {})
    common = listed.get("most_common", {})
    if table is not None:
        sizes = table["size"][:, ::-1]
    elif common and len(common) == listed["distinct"] and len(dataset.schema.images) == 1:
        sizes = np.repeat([list(map(int, size.split("x"))) for size in common], list(common.values()), axis=0)
    else:
        return {}
    return {name: shifts.moments(np.log(side)) for name, side in zip(("width", "height"), sizes.T, strict=True)}


def _hashes(dataset: Dataset, split: str, table: Table | None, *, with_names: bool) -> dict[str, np.ndarray]:
    """Of each example's source files, its stored pixels and its name. Zero where it is not known."""
    hashes = {} if table is None else {"file": table["key"], "pixels": table["digest"]}
    if table is None or with_names:
        fields = [name for name, field in dataset.schema.fields.items() if not field.is_categorical and field.is_array]
        examples = map(records.decode_example, dataset.payloads(split))
        rows = ((records.digest_of(b"".join(e[name] for name in fields)), records.digest_of(e["id"])) for e in examples)
        pixels, names = np.fromiter(rows, np.dtype((np.uint64, 2)), dataset.count(split)).T
        hashes |= {"pixels": pixels, **({"name": names} if with_names else {})}
    return hashes
