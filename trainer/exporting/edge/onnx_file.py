"""The ONNX file: any batch at the model's size, float32 in and out, with pixels in 0-1."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from configs.errors import InputError
from pipeline.artifacts.exports import PROBABILITIES
from pipeline.console.command import hidden_stderr, is_verbose
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays, Tensors

FORMAT_VERSION = 1
OPSET = 17
HINT = "Leave onnx out of --formats; --verbose says more."
LOG_FATAL_ONLY = 4
RESIZING_OPS = ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")


def convert(built: BuiltModel) -> bytes:
    schema, task = built.schema, built.task
    spec = tf.TensorSpec((None, *schema.shapes[schema.input_field]), name="image" if schema.holds_images else "input")

    def answer(inputs: tf.Tensor) -> Tensors:
        outputs = built.model.predict(schema.input.stretch(inputs, tf.clip_by_value))
        outputs |= {n: own for n, own in task.served_outputs(outputs, tf).items() if own.dtype != tf.string}
        if signature := built.model.signatures().get(PROBABILITIES):  # The converter merges the two passes.
            outputs |= signature.function(image=schema.input.stretch(inputs, tf.clip_by_value))
        return {
            n: outputs[n] if own.white == 1 else tf.clip_by_value(outputs[n], 0, 1)
            for n, own in built.fields_of(outputs).items()
        }

    function = tf.function(answer, autograph=False)
    with _reporting("This model cannot be converted to ONNX"), hidden_stderr(), _quiet_converter():
        handlers: dict[str, Any] = {"Erfc": (_write_erfc, []), **dict.fromkeys(RESIZING_OPS, (_write_resize, []))}
        model, _ = tf2onnx.convert.from_function(function, [spec], OPSET, custom_op_handlers=handlers)
    # tf2onnx copies an op that it does not know into the file, which then does not load.
    if unknown := sorted({node.op_type for node in _nodes(model.graph) if not onnx.defs.has(node.op_type)}):
        raise InputError(
            f"ONNX has nothing for {', '.join(unknown)}, which this model's predict() uses. "
            "Write it with other ops, or leave onnx out of --formats."
        )
    outputs = function.get_concrete_function(spec).structured_outputs
    for value in (*model.graph.input, *model.graph.output):
        shape = outputs.get(value.name, spec).shape
        # The converter makes up another name for each side that it could not work out.
        for found, side in zip(value.type.tensor_type.shape.dim, ("batch", *shape[1:]), strict=False):
            if not found.dim_value and side:
                setattr(found, "dim_param" if side == "batch" else "dim_value", side)
    metadata = _metadata(built, outputs)
    onnx.helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()})
    with _reporting("This model cannot be saved as one ONNX file, which holds at most 2 GB"):
        return bytes(model.SerializeToString())


def load(content: bytes) -> Callable[[np.ndarray], Arrays]:
    options = onnxruntime.SessionOptions()
    if not is_verbose():
        options.log_severity_level = LOG_FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # TensorFlow needs the cores in between.
    with _reporting("ONNX Runtime cannot load this model"):
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(batch: np.ndarray) -> Arrays:
        with _reporting(f"ONNX Runtime cannot run this model on a batch of {len(batch)}"):
            return dict(zip(names, session.run(names, {session.get_inputs()[0].name: batch}), strict=True))

    return run


def _metadata(built: BuiltModel, outputs: Tensors) -> dict[str, Any]:
    schema, data, preprocessing = built.schema, built.config.data, {}
    if schema.holds_images:
        height, width, channels = schema.shapes[schema.input_field]
        preprocessing = {
            "height": height,
            "width": width,
            "channels": channels,
            "fit": data.fit,
            "interpolation": data.interpolation,
            "apply_color_profile": data.converts_profiles,
            "exif_orientation": "applied",
            "alpha": f"over {schema.background}",
            "range": [0, 1],
        }
    return {
        "format_version": FORMAT_VERSION,
        "classes": schema.classes,
        "targets": schema.targets,
        "preprocessing": preprocessing,
        "outputs": {name: field.kind for name, field in built.fields_of(outputs).items()},
    }


def _write_erfc(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """As 1 - erf. On the current stack, every exact GELU is written with it."""
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
    one = graph.make_const(tf2onnx.utils.make_name("one"), np.ones((), dtype))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", node.input).output[0]])


def _write_resize(graph: Any, node: Any, *_: Any, **__: Any) -> None:
    """Hides that the size is constant. tf2onnx would make it a float32 factor, by which 12 pixels become 22, not 23."""
    graph.insert_new_node_on_input(node, "Identity", node.input[1], input_index=1)
    tf2onnx.onnx_opset.nn.Resize.version_11(graph, node)


def _nodes(graph: Any) -> Iterator[Any]:
    """With those in loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


@contextlib.contextmanager
def _reporting(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Neither library's errors share a narrower class.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise InputError(f"{failure}: {lines[0][:300].rstrip('.')}. {HINT}") from None


@contextlib.contextmanager
def _quiet_converter() -> Iterator[None]:
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(level if is_verbose() else logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
