"""Compares a loaded SavedModel with the model that it was made from, through every signature."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline.formats import images
from trainer.exporting import signatures
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Tensors

TOLERANCE = 1e-3
# Of height and width: larger and smaller than the model's own, and neither in its aspect ratio.
OTHER_SIZES = ((1.2, 1.55), (0.8, 0.6))
RESIZING_LEVELS = 1.5  # Of 255. Pillow rounds after each of its two passes, and the graph never does.


def mismatches(saved_model: Any, built: BuiltModel, inputs: np.ndarray) -> list[str]:
    """`inputs` is a batch as a dataset stores it."""
    with full_precision():
        found = [text for case in cases(built, inputs) for text in _compare(saved_model, built, *case)]
        for pixels in _at_other_sizes(inputs[0]) if built.schema.holds_images else ():
            found += _compare_resized(saved_model, built, pixels)
    return list(dict.fromkeys(found))


def cases(built: BuiltModel, inputs: np.ndarray) -> Iterator[tuple[str, Arrays, Tensors]]:
    """Each signature, with arguments for it and the model's own answer."""
    schema = built.schema
    floats = batches.to_floats({schema.input_field: inputs}, schema)[schema.input_field]
    predictions = built.model.predict(floats)
    if schema.holds_images:
        yield "serving_default", {"image": inputs}, predictions
        files = np.array([images.encode(pixels, "image.png") for pixels in inputs], object)
        yield "encoded", {"image_bytes": files}, predictions
    else:
        yield "serving_default", {"input": floats.numpy()}, predictions
    for name, signature in built.model.signatures().items():
        # An argument named like a prediction, such as a code, gets that prediction.
        known = {**predictions, "image": floats}
        given = {n: known[n] if n in known else tf.fill((len(inputs), *s), 0.5) for n, s in signature.arguments.items()}
        yield name, {n: inputs if n == "image" else x.numpy() for n, x in given.items()}, signature.function(**given)


def _read_output(served: Tensors, name: str) -> np.ndarray | None:
    if f"{name}_bytes" in served:
        return np.stack(
            [images.decode(png, name=name, max_megapixels=np.inf) for png in served[f"{name}_bytes"].numpy()]
        )
    return served[name].numpy() if name in served else None


def _compare(saved_model: Any, built: BuiltModel, signature: str, arguments: Arrays, expected: Tensors) -> list[str]:
    if signature not in saved_model.signatures:
        return [f"it has no signature {signature}"]
    served = saved_model.signatures[signature](**{name: tf.constant(value) for name, value in arguments.items()})
    return [
        f"{name} of {signature} is not what the checkpoint predicts"
        for name, tensor in expected.items()
        if not _agree(_read_output(served, name), tensor.numpy(), built.kind_of(name, tensor), built.schema.white)
    ]


def _at_other_sizes(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """With noise, since every way of resizing makes much the same of a smooth picture."""
    height, width, channels = pixels.shape
    for rows, columns in OTHER_SIZES:
        resized = images.fit(pixels, (math.ceil(rows * height), math.ceil(columns * width), channels), "nearest")
        noise = np.random.default_rng(0).integers(0, np.iinfo(pixels.dtype).max // 4, resized.shape, pixels.dtype)
        yield resized - resized // 4 + noise


def _compare_resized(saved_model: Any, built: BuiltModel, pixels: np.ndarray) -> list[str]:
    """In two parts, because a model may magnify the grey level by which the graph and Pillow differ."""
    model, schema, data = built.model, built.schema, built.config.data
    fitted = signatures.to_model_size(tf.constant(pixels[None] / schema.white, tf.float32), model)
    prepared = images.fit(pixels, schema.shapes[schema.input_field], data.interpolation, data.fit) / schema.white
    if not np.allclose(fitted[0], prepared, 0, RESIZING_LEVELS / 255):
        return ["it does not resize a picture as prepare does"]
    expected = signatures.before_resizing(model, fitted)
    for name, value in expected.items():
        if (kind := built.kind_of(name, value)) in signatures.DRAWN:
            expected[name] = signatures.to_input_size(value, kind, pixels.shape[:2], model)
    file = np.array([images.encode(pixels, "image.png")], object)
    calls = {"serving_default": {"image": pixels[None]}, "encoded": {"image_bytes": file}}
    return [
        f"{text} for a picture of another size"
        for signature, arguments in calls.items()
        for text in _compare(saved_model, built, signature, arguments, expected)
    ]


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """From Ampere on, a GPU multiplies float32 as TF32, whose errors are as large as the tolerance."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


def _agree(found: np.ndarray | None, expected: np.ndarray, kind: str, white: int) -> bool:
    if found is None or found.shape != expected.shape:
        return False
    if kind == "picture":
        return np.allclose(found / white, expected.clip(0, 1), 0, TOLERANCE + 1 / white)
    if kind == "mask":  # Rounding can tip a pixel between two classes that are as likely.
        return bool(np.mean(found != expected) <= TOLERANCE)
    if expected.dtype.kind == "f":
        return np.allclose(found, expected, TOLERANCE, TOLERANCE)
    return np.array_equal(found, expected)
