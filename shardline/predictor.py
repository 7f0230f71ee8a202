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
    from pipeline.artifacts.exports import PROBABILITIES
    from pipeline.console.command import printable
    from pipeline.fields import Text
    from pipeline.files import storage
    from pipeline.formats import images
    from pipeline.machines.allocator import long_lived
    from trainer.kernels.runtime import load_tensorflow
    from trainer.serving import inference

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

Input: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray


def load(path: str | os.PathLike[str]) -> "Predictor":
    """The model of a root (the version that it serves), of a run, or of an export. Raises InputError if none is."""
    folder = places.find_export(os.fspath(path))
    with warnings.catch_warnings(), long_lived():  # Parts of TensorFlow load on first use, and add filters.
        load_tensorflow(as_guest=True)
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
        self,
        inputs: Input | Iterable[Input],
        *,
        batch_size: int | None = None,
        full_resolution: bool = False,
        min_score: float | None = None,
    ) -> dict[str, Any]:
        """The export's outputs by name, each with one entry an input.

        Inputs are paths, PIL images, and uint8 or uint16 arrays of height x width (x 1, 3 or 4 channels), in any
        sizes. Numbers come back as one array, text as a list of str, and images and masks as a list of arrays at
        their inputs' sizes. With several labels, `class_names` holds a list of the chosen names for each input.
        With `full_resolution`, a model that can takes each input at its own size, and a large one in tiles.
        A detector gives each input's own boxes: those that reach its threshold, or else `min_score`.
        Raises InputError for an input that cannot be used, and names it.
        """
        export = self._export
        route = inference.Route(
            export, full_resolution=full_resolution, flag="full_resolution=True", min_score=min_score
        )
        if not export.schema.holds_images:
            return dict(export.serve(self._numbers(inputs)))
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size is {batch_size}. Pass 1 or more.")
        fitted = (self._fitted(index, given, route) for index, given in enumerate(_several(inputs)))
        columns: dict[str, list[Any]] = {name: [] for name in route.task.outputs}
        texts = route.task.outputs_like(Text)
        for item, outputs in route.predict(fitted, batch_size or export.config.evaluate.batch_per_replica):
            if route.task.listed and (warning := route.task.present(outputs).warning):
                warnings.warn(f"In {item.name}, {warning}.", stacklevel=2)
            for name, value in outputs.items():
                columns[name].append(route.task.to_python(name, value) if name in texts else np.array(value))
        return {
            name: own if name in (*texts, *route.spatial, *route.task.listed) else np.array(own)
            for name, own in columns.items()
        }

    def probabilities(self, inputs: Input | Iterable[Input]) -> list[np.ndarray]:
        """Of a model of masks: height x width x class for each input, at the model's size."""
        if PROBABILITIES not in self._export.saved_model.signatures:
            raise InputError(
                "Only a model of masks has this. Any other's probabilities are among what predict() gives."
            )
        route = inference.Route(self._export, full_resolution=False, flag="")
        fitted = (self._fitted(index, given, route) for index, given in enumerate(_several(inputs)))
        return [self._export.call(PROBABILITIES, {"image": own.pixels[None]})[PROBABILITIES][0] for own in fitted]

    def _fitted(self, index: int, given: Any, route: inference.Route) -> inference.Fitted:
        config, background, name = self._export.config, route.schema.background, f"Input {index}"
        try:
            if isinstance(given, str | os.PathLike):
                path = os.fsdecode(given)
                name = f"{name} ({printable(path)})"
                picture = route.read(
                    storage.read_bytes(storage.normalize(path)), printable(path), config.limits.max_megapixels
                )
            elif isinstance(given, Image.Image):
                picture = images.from_pillow(
                    given, apply_color_profile=config.data.converts_profiles, background=background
                )
            elif isinstance(given, np.ndarray):
                picture = images.from_array(given, background)
            else:
                raise InputError(f"{name} is a {type(given).__name__}. Pass a path, a PIL image or a NumPy array.")
            return route.fit(name, picture.pixels)
        except (images.UnreadableImageError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{name} cannot be used: {reason}.") from None

    def _numbers(self, inputs: Any) -> np.ndarray:
        shape = self._export.schema.input.shape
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
