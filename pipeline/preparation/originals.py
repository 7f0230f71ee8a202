"""A split's inputs from the source again, as another model would be sent them."""

import collections
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from configs.schema import Config
from pipeline import tasks
from pipeline.dataset import Dataset
from pipeline.formats import records
from pipeline.machines.capacity import usable_cores
from pipeline.preparation import converting
from pipeline.preparation.loading import array_id
from pipeline.schema import Schema
from pipeline.sources.correcting import with_corrections
from pipeline.sources.items import ChangedError, Contents
from pipeline.sources.reading import read_contents
from pipeline.sources.source import locate
from pipeline.tasks.anomaly.names import SYNTHETIC


def write(
    dataset: Dataset, split: str, config: Config, other: tuple[Schema, Config], root: str, scratch: str
) -> str | None:
    """The path of an .npy file with a row for each example. None if the dataset holds those very pixels."""
    own, (schema, other_config) = dataset.schema, other
    to_srgb, shape = other_config.data.converts_profiles, schema.shapes[schema.input_field]
    stored = own.shapes[own.input_field], own.fit, own.interpolation, config.data.converts_profiles, own.background
    wanted = shape, schema.fit, schema.interpolation, to_srgb, schema.background
    if own.kind != schema.kind or not own.holds_images or stored == wanted:
        return None
    rows = collections.defaultdict(list)
    for row, (payload, file) in enumerate(zip(dataset.payloads(split), dataset.file_names(split), strict=True)):
        name = records.decode_features(payload)["id"][0].decode()
        rows[name if not file or name.startswith(f"{SYNTHETIC}/") else file].append(row)
    path = os.path.join(scratch, "originals.npy")
    pixels = np.lib.format.open_memmap(path, "w+", schema.input.dtype, (dataset.count(split), *shape))

    def put(name: str, image: np.ndarray) -> None:
        pixels[rows.pop(name)] = schema.images[schema.input_field].fit(image, schema)

    contents = read_contents(with_corrections(locate(config, outputs=(root,)), dataset.folder), config, scratch)
    leaked = {(leak["split"], leak["id"]) for leak in dataset.manifest["leaks"]}
    # An example of val may come from the source's train.
    examples = {
        e.id: e
        for given in ("train", split)
        for e in contents.examples
        if e.split == given and (given, e.id) not in leaked
    }
    examples |= {e.files[0].name: e for e in contents.examples}
    made = {f"{SYNTHETIC}/{e.id}": e._replace(files=e.files[:1], is_synthetic=True) for e in contents.examples}
    examples = made | examples
    task, as_other = tasks.find(own), config.with_data(apply_color_profile=to_srgb, background=schema.background)
    with ThreadPoolExecutor(min(8, usable_cores())) as pool:
        names = rows.keys() & examples.keys()
        list(pool.map(lambda name: put(name, converting.read_images(examples[name], task, as_other)[0]), names))
    for name, image in _array_rows(contents, own.input_field):
        if name in rows:
            put(name, image)
    if rows:
        raise ChangedError.of(next(iter(rows)), "it is gone")
    pixels.flush()
    return path


def _array_rows(contents: Contents, field: str) -> Iterator[tuple[str, np.ndarray]]:
    seen: collections.Counter[str] = collections.Counter()
    for split, arrays in contents.blocks:
        for image in arrays[field]:
            yield array_id(split, seen[split]), image
            seen[split] += 1
