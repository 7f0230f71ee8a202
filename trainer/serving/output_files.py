"""Writes a prediction's files, and never over one that is the user's."""

import contextlib
import io
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.errors import InputError
from pipeline.dataset import Schema
from pipeline.files import ownership, storage
from pipeline.formats import images, masks, overlays
from pipeline.sources.items import SourceFile
from trainer.serving import chunks, inference
from trainer.serving.inference import DRAWN_KINDS, Fitted
from trainer.serving.table import TABLE

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

OVERLAYS, UNREADABLE = "overlays", "unreadable.csv"
MAX_COLUMNS = 16_000  # Spreadsheets end at 16,384.


def check_overwrites(output_dir: str, files: list[SourceFile], kinds: Mapping[str, str], schema: Schema) -> None:
    """Refuses if a result would replace a file that is not an earlier result. `kinds` are the export's outputs."""
    if "probabilities" not in kinds and not _drawn(kinds):  # 0.1.0 listed only those that a model declared.
        kinds = {"output": "picture"}
    drawn, taken = _drawn(kinds), list[str]()
    # Some disks tell no letter case apart.
    existing = {entry.name.casefold() for entry in storage.list_files(output_dir, recursive=bool(drawn))}
    for chunk in chunks.split(files, schema.dtype) if drawn and existing else ():
        for file in chunk.files:
            names = {output: _name(file.name, output, drawn, chunk, schema) for output in drawn}
            overlaid = [f"{OVERLAYS}/{name}" for output, name in names.items() if drawn[output] == "mask"]
            arrays = [_array_name(file.name, output) for output in kinds]
            taken += [name for name in (*names.values(), *overlaid, *arrays) if name.casefold() in existing]
    paths = (storage.join(output_dir, name) for name in (TABLE, UNREADABLE, *taken))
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


class FileWriter:
    def __init__(self, export: "LoadedExport", kinds: Mapping[str, str], folder: str, chunk: chunks.Chunk) -> None:
        self._export, self._folder, self._chunk = export, folder, chunk
        self._drawn = _drawn(kinds)
        self.written: dict[str, int] = {}

    def write(self, item: Fitted, outputs: dict[str, Any]) -> dict[str, Any]:
        """Returns the outputs that are left for the table."""
        left = {}
        for output, value in outputs.items():
            if output in self._drawn:
                name = _name(item.name, output, self._drawn, self._chunk, self._export.schema)
                (self._write_mask if self._drawn[output] == "mask" else self._write_image)(value, item, name)
            elif self._drawn and np.size(value) > MAX_COLUMNS and value.dtype != object:  # Scores for every pixel.
                np.save(file := io.BytesIO(), value)
                self._save(_array_name(item.name, output), file.getvalue())
            else:
                left[output] = value
        return left

    def _write_image(self, pixels: np.ndarray, item: Fitted, name: str) -> None:
        self._save(name, images.encode(inference.at_input_size(pixels, "picture", item.size, self._export), name))

    def _write_mask(self, numbers: np.ndarray, item: Fitted, name: str) -> None:
        assert item.shown is not None
        if numbers.min() < 0 or numbers.max() > masks.IGNORED:
            raise InputError(f"The model's mask holds {numbers.min()} to {numbers.max()}. A mask holds 0 to 255.")
        resized = inference.at_input_size(numbers.astype(np.uint8), "mask", item.size, self._export)
        schema = self._export.schema
        self._save(name, masks.encode_palette(resized, schema.colours))
        overlay = overlays.draw(item.shown, numbers, schema.classes, schema.colours)
        self._save(f"{OVERLAYS}/{name}", images.encode_quickly(overlay))

    def _save(self, name: str, content: bytes) -> None:
        storage.write_bytes(storage.join(self._folder, name), content, durable=False)
        self.written[name] = len(content)


def _drawn(kinds: Mapping[str, str]) -> dict[str, str]:
    return {name: kind for name, kind in kinds.items() if kind in DRAWN_KINDS}


def _name(file: str, output: str, drawn: Mapping[str, str], chunk: chunks.Chunk, schema: Schema) -> str:
    name = chunk.renamed.get((drawn[output], file)) or chunks.usual_name(file, drawn[output], schema.dtype)
    return posixpath.join(output, name) if len(drawn) > 1 else name


def _array_name(file: str, output: str) -> str:
    return f"{output}/{file}.npy"
