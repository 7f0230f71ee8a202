"""Compares a loaded SavedModel with the model that it was made from, through every signature."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.fields import Field
from pipeline.formats import geometry, images
from trainer.exporting.signatures import as_served
from trainer.inputs import batches
from trainer.kernels.runtime import full_precision
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Signature, Tensors

# Of height and width: one side larger than the model's own, and the other smaller.
OTHER_SIZE = (1.3, 0.7)

Case = tuple[str, Arrays, Callable[[], Tensors]]


def mismatches(saved_model: Any, built: BuiltModel, inputs: np.ndarray) -> list[str]:
    """`inputs` is a batch as a dataset stores it."""
    with full_precision():
        # An image in tiles can take a minute, so only the one at another size is tried, which takes every step.
        own = () if built.is_tiled else cases(built, inputs)
        found = [text for case in own for text in _compare(saved_model, built, *case)]
        if built.schema.holds_images and not found:
            resized = _image_cases(built, _at_another_size(inputs[0])[None])
            found = [
                f"{text} for an image of another size"
                for case in resized
                for text in _compare(saved_model, built, *case)
            ]
    return found


def cases(built: BuiltModel, inputs: np.ndarray) -> Iterator[Case]:
    """Each signature, with arguments for it and what works out the model's own outputs, as they should be served."""
    floats, size = batches.as_given(inputs, built.schema.input), inputs.shape[1:3]
    if built.schema.holds_images:
        yield from _image_cases(built, inputs)
    else:
        yield "serving_default", {"input": floats.numpy()}, lambda: as_served(built.model.predict(floats), None, built)

    def expected(signature: Signature, given: Tensors) -> Tensors:
        is_whole = None in signature.arguments.get("image", ())
        return as_served(signature.function(**given), size if "image" in given else None, built, is_whole=is_whole)

    for name, signature in () if built.is_tiled else built.model.signatures().items():
        # An argument named like a prediction, such as a code, gets that prediction.
        known = {**(built.model.predict(floats) if signature.arguments.keys() - {"image"} else {}), "image": floats}
        given = {n: known[n] if n in known else tf.fill((len(inputs), *s), 0.5) for n, s in signature.arguments.items()}
        arguments = {n: inputs if n == "image" else x.numpy() for n, x in given.items()}
        yield name, arguments, functools.partial(expected, signature, given)


def difference(field: Field, found: np.ndarray | None, expected: np.ndarray) -> float:
    """Between two batches of an output, each either as it is served or as predict() gives it."""
    if found is None or found.shape != expected.shape:
        return math.inf
    return field.difference(*(own / field.white if own.dtype.kind == "u" else own for own in (found, expected)))


def _image_cases(built: BuiltModel, inputs: np.ndarray) -> Iterator[Case]:
    """The model is given the pixels that prepare would make of them."""
    field = built.schema.images[built.schema.input_field]

    @functools.cache
    def expected() -> Tensors:
        fitted = np.stack([field.fit(pixels, built.schema) for pixels in inputs])
        return as_served(built.model.soft_predict(batches.as_given(fitted, field)), inputs.shape[1:3], built)

    yield "serving_default", {"image": inputs}, expected
    yield "encoded", {"image_bytes": np.array([images.encode(own, "image.png") for own in inputs], object)}, expected


def _compare(
    saved_model: Any, built: BuiltModel, signature: str, arguments: Arrays, own: Callable[[], Tensors]
) -> list[str]:
    if signature not in saved_model.signatures:
        return [f"it has no signature {signature}"]
    outputs = saved_model.signatures[signature](**{name: tf.constant(value) for name, value in arguments.items()})
    served, expected = {name: np.asarray(value) for name, value in outputs.items()}, own()
    for name in (name for name in expected if f"{name}_bytes" in served):
        served[name] = np.stack(list(map(images.decode, served[f"{name}_bytes"])))
    served = built.task.aligned(served, {name: np.asarray(value) for name, value in expected.items()})
    return [
        f"{name} of {signature} is not what the checkpoint predicts"
        for name, field in built.fields_of(expected).items()
        if not difference(field, served.get(name), np.asarray(expected[name])) <= field.tolerance
    ]


def _at_another_size(pixels: np.ndarray) -> np.ndarray:
    """With noise, since every way of resizing makes much the same of a smooth image."""
    size = tuple(math.ceil(factor * side) for factor, side in zip(OTHER_SIZE, pixels.shape, strict=False))
    resized = geometry.resize(pixels, size, "nearest")
    noise = np.random.default_rng(0).integers(0, np.iinfo(pixels.dtype).max // 4, resized.shape, pixels.dtype)
    return np.asarray(resized - resized // 4 + noise)
