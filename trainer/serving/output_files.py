"""Writes the outputs that get a file for each input."""

import io
import posixpath
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.errors import InputError
from pipeline.files import storage
from pipeline.formats import images, masks, overlays
from trainer.serving import chunks, inference
from trainer.serving.inference import DRAWN_KINDS, Fitted

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

OVERLAYS = "overlays"
MAX_COLUMNS = 16_000  # Spreadsheets end at 16,384.


class FileWriter:
    def __init__(self, export: "LoadedExport", kinds: Mapping[str, str], folder: str, chunk: chunks.Chunk) -> None:
        self._export, self._folder, self._renamed = export, folder, chunk.renamed
        self._drawn = {name: kind for name, kind in kinds.items() if kind in DRAWN_KINDS}
        self.written: dict[str, int] = {}

    def write(self, item: Fitted, outputs: dict[str, Any]) -> dict[str, Any]:
        """Returns the outputs that are left for the table."""
        left = {}
        for output, value in outputs.items():
            if self._drawn.get(output) == "mask":
                self._write_mask(value, item, self._name(item, output))
            elif output in self._drawn:
                name, pixels = (
                    self._name(item, output),
                    inference.at_input_size(value, "picture", item.size, self._export),
                )
                self._save(name, images.encode(pixels, name))
            elif self._drawn and np.size(value) > MAX_COLUMNS and value.dtype != object:  # Scores for every pixel.
                np.save(file := io.BytesIO(), value)
                self._save(f"{output}/{item.name}.npy", file.getvalue())
            else:
                left[output] = value
        return left

    def _write_mask(self, numbers: np.ndarray, item: Fitted, name: str) -> None:
        assert item.shown is not None
        if numbers.min() < 0 or numbers.max() > masks.IGNORED:
            raise InputError(f"The model's mask holds {numbers.min()} to {numbers.max()}. A mask holds 0 to 255.")
        resized = inference.at_input_size(numbers.astype(np.uint8), "mask", item.size, self._export)
        schema = self._export.schema
        self._save(name, masks.encode_palette(resized, schema.colours))
        overlay = overlays.draw(item.shown, numbers, schema.classes, schema.colours)
        self._save(f"{OVERLAYS}/{name}", images.encode_quickly(overlay))

    def _name(self, item: Fitted, output: str) -> str:
        kind = self._drawn[output]
        name = self._renamed.get((kind, item.name)) or chunks.usual_name(item.name, kind, self._export.schema.dtype)
        return posixpath.join(output, name) if len(self._drawn) > 1 else name

    def _save(self, name: str, content: bytes) -> None:
        storage.write_bytes(storage.join(self._folder, name), content, durable=False)
        self.written[name] = len(content)
