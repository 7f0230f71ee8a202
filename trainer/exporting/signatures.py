"""The SavedModel's signatures: a model's functions, wrapped so that they take and give pixels."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pipeline.artifacts.exports import MAX_NETWORK_PIXELS
from pipeline.formats.images import LUMA
from trainer.exporting.decoding.pixels import decoder
from trainer.exporting.mask_sizes import classes_at
from trainer.inputs import pictures
from trainer.model import Model, Signature, Tensors, output_kind
from trainer.models.segmenter import PREDICTED, Segmenter

DRAWN = ("picture", "mask")  # The kinds of output that come back at the input's size.
ALL_BLACK = (
    "Warning: no pixel of this batch is above 1, so the model sees black. If these were floats from 0 to 1, "
    "TensorFlow has cut them to whole numbers: send whole numbers from 0 to {white}."
)


def build_signatures(model: Model) -> dict[str, Any]:
    schema = model.schema
    if schema.holds_images:
        default = Signature(lambda image: _with_classes(before_resizing(model, image), model), {"image": ()})
    else:
        default = Signature(lambda input: model.predict(input), {"input": schema.shapes["input"]})
    signatures = {name: _traced(s, model) for name, s in {"serving_default": default, **model.signatures()}.items()}
    if schema.holds_images:
        spec = tf.TensorSpec((None,), tf.string, "image_bytes")
        encoded = tf.function(lambda image_bytes: _on_files(default.function, image_bytes, model), autograph=False)
        signatures["encoded"] = encoded.get_concrete_function(spec)
    return signatures


def to_model_size(images: tf.Tensor, model: Model) -> tf.Tensor:
    data = model.config.data
    return pictures.to_model_size(images, model.schema.shapes[model.schema.input_field], data.interpolation, data.fit)


def before_resizing(model: Model, images: tf.Tensor) -> Tensors:
    """The model's predictions, but a segmenter's mask is still its scores, for `to_input_size` to choose from."""
    return {PREDICTED: model.scores(images, training=False)} if isinstance(model, Segmenter) else model.predict(images)


def to_input_size(drawn: tf.Tensor, kind: str, size: Any, model: Model) -> tf.Tensor:
    """What was drawn for a crop covers only that, so it keeps its own size."""
    keeps_size = size is None or model.config.data.fit == "crop"
    if kind == "mask" and drawn.dtype.is_floating and isinstance(model, Segmenter):
        return classes_at(drawn, tf.shape(drawn)[1:3] if keeps_size else tf.convert_to_tensor(size))
    if keeps_size:
        return drawn
    if kind == "mask" or model.config.data.interpolation == "nearest":
        return tf.image.resize(drawn, size, "nearest")
    is_same = tf.reduce_all(tf.equal(tf.shape(drawn)[1:3], size))
    return tf.cond(is_same, lambda: drawn, lambda: tf.image.resize(drawn, size, antialias=True))


def with_label(predictions: Tensors, model: Model) -> Tensors:
    """Adds the likeliest class's number, where an example has one class."""
    if not _is_classification(predictions, model) or "labels" in model.schema.kinds:
        return predictions
    return {**predictions, "label": tf.argmax(predictions["probabilities"], axis=1)}


def _traced(signature: Signature, model: Model) -> Any:
    schema = model.schema
    pixels = tf.TensorSpec((None, None, None, schema.shapes[schema.input_field][-1]), schema.dtype, "image")
    specs = {n: pixels if n == "image" else tf.TensorSpec((None, *s), name=n) for n, s in signature.arguments.items()}

    def serve(**arguments: tf.Tensor) -> Tensors:
        size = None
        if "image" in arguments:
            _warn_if_black(arguments["image"], schema.white)
            size = tf.shape(arguments["image"])[1:3]
            arguments["image"] = tf.cast(arguments["image"], tf.float32) * (1 / schema.white)
            if None in signature.arguments["image"]:
                message = f"At full resolution an image may have at most {MAX_NETWORK_PIXELS} pixels"
                tf.debugging.assert_less_equal(tf.reduce_prod(size), MAX_NETWORK_PIXELS, message)
            else:
                arguments["image"] = to_model_size(arguments["image"], model)
        outputs = signature.function(**arguments)
        kinds = {name: output_kind(name, value, model.output_kinds) for name, value in outputs.items()}
        return {n: _to_pixels(x, kinds[n], size, model) if kinds[n] in DRAWN else x for n, x in outputs.items()}

    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def _warn_if_black(pixels: tf.Tensor, white: int) -> None:
    """TensorFlow casts a NumPy array before the graph sees it, and a black picture is no error, so it can only warn."""
    is_black = tf.reduce_max(pixels) <= 1
    tf.cond(is_black, lambda: tf.raw_ops.PrintV2(input=ALL_BLACK.format(white=white)), tf.no_op)


def _on_files(function: Callable[..., Tensors], files: tf.Tensor, model: Model) -> Tensors:
    """Each picture or mask comes back as a PNG of its own file's size."""
    shape = model.schema.shapes[model.schema.input_field]
    decode = decoder(refuses_profiles=model.config.data.converts_profiles, is_8_bit=model.schema.dtype == "uint8")

    def read(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = decode(file)
        image = image if shape[-1] == 3 else tf.reduce_sum(image * LUMA, axis=-1, keepdims=True)
        return to_model_size(image[None], model)[0], tf.shape(image)[:2]

    def write(drawn: tf.Tensor, kind: str) -> tf.Tensor:
        def one(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            pixels = _to_pixels(row[0][None], kind, row[1], model)[0]
            return tf.io.encode_png(tf.cast(pixels, tf.uint8) if kind == "mask" else pixels)

        return tf.map_fn(one, (drawn, sizes), fn_output_signature=tf.string)

    read_specs = tf.TensorSpec(shape), tf.TensorSpec((2,), tf.int32)
    images, sizes = tf.map_fn(read, files, fn_output_signature=read_specs)
    outputs = {}
    for name, value in function(images).items():
        kind = output_kind(name, value, model.output_kinds)
        outputs.update({f"{name}_bytes": write(value, kind)} if kind in DRAWN else {name: value})
    return outputs


def _to_pixels(drawn: tf.Tensor, kind: str, size: tf.Tensor | None, model: Model) -> tf.Tensor:
    drawn, schema = to_input_size(drawn, kind, size, model), model.schema
    return drawn if kind == "mask" else tf.cast(tf.round(tf.clip_by_value(drawn, 0, 1) * schema.white), schema.dtype)


def _with_classes(predictions: Tensors, model: Model) -> Tensors:
    if not _is_classification(predictions, model):
        return predictions
    names, outputs = tf.constant(model.schema.classes), with_label(predictions, model)
    classes = tf.tile(names[None], (tf.shape(predictions["probabilities"])[0], 1))
    if "labels" in model.schema.kinds:
        chosen = next((name for name, kind in model.output_kinds.items() if kind == "labels"), None)
        named = {"class_names": tf.where(predictions[chosen], classes, "")} if chosen else {}
    else:
        named = {"class_name": tf.gather(names, outputs["label"])}
    return {**outputs, **named, "classes": classes}


def _is_classification(predictions: Tensors, model: Model) -> bool:
    return "probabilities" in predictions and model.schema.kind == "classes"
