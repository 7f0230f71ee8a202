"""The SavedModel's signatures: a model's functions, wrapped so that they take and give pixels."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipeline.artifacts.exports import MAX_NETWORK_PIXELS
from pipeline.fields import Field
from trainer.exporting.decoding.pixels import decoder
from trainer.inputs import batches, fields, preprocessing
from trainer.learning.built_model import BuiltModel
from trainer.model import Signature, Tensors

ALL_BLACK = (
    "Warning: no pixel of this batch is above 1, so the model sees black. If these were floats from 0 to 1, "
    "TensorFlow has cut them to whole numbers: send whole numbers from 0 to {white}."
)


def build_signatures(built: BuiltModel) -> dict[str, Any]:
    schema, task = built.schema, built.task
    # Traced once, and shared by the two signatures that call it.
    network = tf.function(built.model.soft_predict, [tf.TensorSpec((None, *schema.input.shape))], autograph=False)

    def predict(**arguments: tf.Tensor) -> Tensors:
        predictions = network(*arguments.values())
        return {**predictions, **task.served_outputs(predictions, tf)}

    default = Signature(predict, {"image" if schema.holds_images else "input": schema.input.shape})
    signatures = {n: _traced(own, built) for n, own in {"serving_default": default, **built.model.signatures()}.items()}
    if schema.holds_images:
        encoded = tf.function(lambda image_bytes: _on_files(predict, image_bytes, built), autograph=False)
        signatures["encoded"] = encoded.get_concrete_function(tf.TensorSpec((None,), tf.string, "image_bytes"))
    return signatures


def as_served(outputs: Tensors, size: Any, built: BuiltModel, *, is_whole: bool = False) -> Tensors:
    """At the inputs' height and width. `is_whole` says that the model saw all of them, whatever data.fit is."""
    schema = dataclasses.replace(built.schema, fit="stretch") if is_whole else built.schema
    return {name: fields.served(field, outputs[name], size, schema) for name, field in built.fields_of(outputs).items()}


def _traced(signature: Signature, built: BuiltModel) -> Any:
    schema, is_whole = built.schema, None in signature.arguments.get("image", ())
    pixels = tf.TensorSpec((None, None, None, schema.input.shape[-1]), schema.input.dtype, "image")
    specs = {n: pixels if n == "image" else tf.TensorSpec((None, *s), name=n) for n, s in signature.arguments.items()}

    def serve(**arguments: tf.Tensor) -> Tensors:
        size = None
        if (image := arguments.get("image")) is not None:
            _warn_if_black(image, schema.input.white)
            size = tf.shape(image)[1:3]
            if is_whole:
                message = f"At full resolution an image may have at most {MAX_NETWORK_PIXELS} pixels"
                tf.debugging.assert_less_equal(tf.reduce_prod(size), MAX_NETWORK_PIXELS, message)
            else:
                image = preprocessing.preprocess(image, schema.images[schema.input_field], schema)
            arguments["image"] = batches.as_given(image, schema.input)
        return as_served(signature.function(**arguments), size, built, is_whole=is_whole)

    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def _warn_if_black(pixels: tf.Tensor, white: int) -> None:
    """TensorFlow casts a NumPy array before the graph sees it, and a black image is no error, so it can only warn."""
    is_black = tf.reduce_max(pixels) <= 1
    tf.cond(is_black, lambda: tf.raw_ops.PrintV2(input=ALL_BLACK.format(white=white)), tf.no_op)


def _on_files(predict: Callable[..., Tensors], files: tf.Tensor, built: BuiltModel) -> Tensors:
    """Each spatial output comes back as a PNG of its own file's size."""
    schema, field = built.schema, built.schema.images[built.schema.input_field]
    specs = tf.TensorSpec(field.shape, field.dtype), tf.TensorSpec((2,), tf.int32)
    read = decoder(field, schema, refuses_profiles=built.config.data.converts_profiles)
    pixels, sizes = tf.map_fn(read, files, fn_output_signature=specs, parallel_iterations=1)
    outputs = predict(image=batches.as_given(pixels, field))

    def as_files(own: Field, batch: tf.Tensor) -> tf.Tensor:
        def one(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            served = fields.served(own, row[0][None], row[1], schema)[0]
            return tf.io.encode_png(tf.cast(served, tf.uint8) if own.is_categorical else served)

        return tf.map_fn(one, (batch, sizes), fn_output_signature=tf.string, parallel_iterations=1)

    for name, own in built.fields_of(outputs).items():
        if own.is_spatial:
            outputs[f"{name}_bytes"] = as_files(own, outputs.pop(name))
        else:
            outputs[name] = fields.served(own, outputs[name], sizes, schema)
    return outputs
