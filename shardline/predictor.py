"""An exported model, to be called from Python."""

import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

with warnings.catch_warnings():  # The YAML library adds filters as it loads.
    from configs.errors import InputError
    from pipeline.artifacts import places
    from pipeline.console.command import printable
    from pipeline.files import storage
    from pipeline.formats import images
    from trainer.kernels.runtime import load_tensorflow
    from trainer.serving import inference

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

Input: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray


def load(path: str | os.PathLike[str]) -> "Predictor":
    """The model of a root (the version that it serves), of a run, or of an export. Raises InputError if none is."""
    folder = places.find_export(os.fspath(path))
    load_tensorflow(as_guest=True)
    with warnings.catch_warnings():  # TensorFlow loads parts of itself on first use, and they add filters.
        from trainer.evaluating.loaded_export import loaded

        with loaded(folder) as export:
            return Predictor(export)


class Predictor:
    """Made by `load`. `folder` is the export, and `classes` the names in the order of `probabilities`."""

    def __init__(self, export: "LoadedExport") -> None:
        self._export = export
        self.folder = export.folder
        self.classes = export.schema.classes

    def __repr__(self) -> str:
        return f"Predictor({self.folder!r})"

    def predict(
        self, inputs: Input | Iterable[Input], *, batch_size: int | None = None, full_resolution: bool = False
    ) -> dict[str, Any]:
        """The export's outputs by name, each with one entry an input.

        Inputs are paths, PIL images, and uint8 or uint16 arrays of height x width (x 1, 3 or 4 channels), in any
        sizes. Numbers come back as one array, text as a list of str, and pictures and masks as a list of arrays at
        their inputs' sizes. With several labels, `class_names` holds a list of the chosen names for each input.
        With `full_resolution`, a model that can takes each input at its own size, and a large one in tiles.
        Raises InputError for an input that cannot be used, and names it.
        """
        export = self._export
        signature = inference.signature_for(export, full_resolution=full_resolution, flag="full_resolution=True")
        kinds = export.kinds(signature)
        if not export.schema.holds_images:
            return dict(export.serve(self._numbers(inputs)))
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is {batch_size}. Pass 1 or more.")
        fitted = (
            self._fitted(index, given, resize=not full_resolution) for index, given in enumerate(_several(inputs))
        )
        columns: dict[str, list[Any]] = {name: [] for name in sorted(kinds)}
        for item, outputs in inference.predictions(
            export, fitted, batch_size or export.config.evaluate.batch_per_replica, signature
        ):
            for name, value in outputs.items():
                if kinds[name] in inference.DRAWN_KINDS:
                    value = np.array(inference.at_input_size(value, kinds[name], item.size, export))
                elif kinds[name] == "text":
                    value = self._text(name, value)
                columns[name].append(value)
        listed = (*inference.DRAWN_KINDS, "text")
        return {name: column if kinds[name] in listed else np.array(column) for name, column in columns.items()}

    def _fitted(self, index: int, given: Any, *, resize: bool) -> inference.Fitted:
        config, name = self._export.config, f"Input {index}"
        to_srgb = config.data.converts_profiles
        try:
            if isinstance(given, str | os.PathLike):
                path = os.fsdecode(given)
                name, most = f"{name} ({printable(path)})", config.limits.max_megapixels
                content = storage.read_bytes(storage.normalize(path))
                picture = images.read(content, name=printable(path), max_megapixels=most, apply_color_profile=to_srgb)
            elif isinstance(given, Image.Image):
                picture = images.from_pillow(given, apply_color_profile=to_srgb)
            elif isinstance(given, np.ndarray):
                picture = images.from_array(given)
            else:
                raise InputError(f"{name} is a {type(given).__name__}. Pass a path, a PIL image or a NumPy array.")
            return inference.fitted(name, picture.pixels, self._export, resize=resize)
        except (images.UnreadableImageError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{name} cannot be used: {reason}.") from None

    def _text(self, name: str, value: Any) -> Any:
        if name == "class_names":
            return inference.chosen_names(value)
        if name == "classes" and self.classes:
            return list(self.classes)  # The same strings in every row, not a copy of each.
        texts = np.frompyfunc(lambda cell: cell.decode(errors="replace"), 1, 1)(np.array(value, object))
        return texts if isinstance(texts, str) else texts.tolist()

    def _numbers(self, inputs: Any) -> np.ndarray:
        shape = self._export.schema.shapes[self._export.schema.input_field]
        wrong = InputError(f"This model takes numbers, not images. Pass a list of rows of {shape[0]} numbers.")
        try:
            numbers = np.asarray(inputs, np.float32)
        except (TypeError, ValueError):
            raise wrong from None
        if numbers.shape[1:] != shape:
            raise wrong
        return numbers


def _several(inputs: Any) -> Iterable[Any]:
    """A lone input is a list of one. Only an array of four dimensions is a batch, since three could be either."""
    if isinstance(inputs, np.ndarray):
        return inputs if inputs.ndim == 4 or inputs.dtype.kind in "OU" else [inputs]
    return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) else [inputs]
