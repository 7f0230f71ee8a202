"""Writes a prediction's files, and never over one that is the user's."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from configs.addresses import is_url
from pipeline import fields
from pipeline.fields import Field
from pipeline.files import ownership, storage
from pipeline.formats import images, overlays
from pipeline.schema import Schema
from pipeline.sources.items import SourceFile
from pipeline.tasks.detection import results
from trainer.serving import chunks
from trainer.serving.inference import Fitted, Route

TABLE, OVERLAYS, UNREADABLE = "predictions.csv", "overlays", "unreadable.csv"
MAX_COLUMNS = 16_000  # Spreadsheets end at 16,384.


def check_overwrites(output_dir: str, files: list[SourceFile], outputs: Mapping[str, Field]) -> None:
    """Refuses if a result would replace a file that is not an earlier result."""
    drawn, taken = fields.drawn(outputs), list[str]()
    # Some disks tell no letter case apart.
    existing = {entry.name.casefold() for entry in storage.list_files(output_dir, recursive=bool(drawn))}
    for chunk in chunks.split(files, drawn) if drawn and existing else ():
        names = [name for own in chunk.results.values() for name in (own, f"{OVERLAYS}/{own}")]
        names += [_array_name(file.name, output) for file in chunk.files for output in outputs]
        taken += [name for name in names if name.casefold() in existing]
    paths = (
        storage.join(output_dir, name) for name in (TABLE, UNREADABLE, *[results.NAME] * ("boxes" in drawn), *taken)
    )
    ownership.check_recorded(output_dir, list(filter(storage.is_file, paths)), "--output_dir")


@contextlib.contextmanager
def staged(output_dir: str) -> Iterator[str]:
    """A local folder to write results in. Afterwards they are recorded as ours, and then moved into place."""
    with storage.staging_folder(output_dir) as staging:
        yield staging
        files = {entry.name: os.path.join(staging, entry.name) for entry in storage.list_files(staging)}
        ownership.record(output_dir, files.values())
        for name, local_file in files.items():
            storage.move_in(local_file, storage.join(output_dir, name), durable=name == TABLE)


def files_for(item: Fitted, outputs: dict[str, Any], route: Route, chunk: chunks.Chunk) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. It takes the large arrays that they hold out of `outputs`."""
    if item.shown is not None and (overlay := route.task.overlay(outputs, item.shown, item.size)) is not None:
        yield f"{OVERLAYS}/{chunk.results['boxes', item.name]}", images.encode_quickly(overlay)
    for output, field in route.spatial.items():
        name, value = chunk.results[output, item.name], outputs[output]
        yield name, field.to_file(value, name, route.schema)
        if field.is_overlaid:
            legend = field.legend(value, route.schema)
            overlay = overlays.with_legend(field.draw(value, route.schema, item.shown), legend)
            yield f"{OVERLAYS}/{name}", images.encode_quickly(overlay)
    for output, value in list(outputs.items()):
        if (
            route.spatial and output not in route.spatial and np.size(value) > MAX_COLUMNS and value.dtype != object
        ):  # Scores for every pixel.
            np.save(file := io.BytesIO(), outputs.pop(output))
            yield _array_name(item.name, output), file.getvalue()


def _array_name(file: str, output: str) -> str:
    return f"{output}/{file}.npy"


def write_coco_results(output_dir: str, source: str, schema: Schema) -> None:
    """From predictions.csv, with the ids of any COCO file that lies directly in the `source` folder."""
    is_folder = not (
        is_url(source) or source.startswith("builtin:") or storage.is_file(source := storage.normalize(source))
    )
    names = [entry.name for entry in storage.list_files(source, recursive=False)] if is_folder else []
    annotations = []
    for name in (name for name in names if name.lower().endswith(".json")):
        with contextlib.suppress(ValueError, OSError):
            if b'"images"' in storage.read_bytes(path := storage.join(source, name), 0, 2**20):
                annotations.append(json.loads(storage.read_bytes(path)))
    table = io.TextIOWrapper(io.BytesIO(storage.read_bytes(storage.join(output_dir, TABLE))), "utf-8", newline="")
    with staged(output_dir) as folder:
        storage.write_parts(
            os.path.join(folder, results.NAME), results.lines(csv.DictReader(table), schema, annotations)
        )
