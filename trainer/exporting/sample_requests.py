"""The requests that an export carries: TensorFlow Serving's warm-up file, and one to try with curl."""

import json
import os

import numpy as np
import tensorflow as tf

from pipeline.artifacts import exports
from pipeline.files import storage
from pipeline.formats import messages, records
from trainer.exporting import export_check, rest
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

WARM_UP = "assets.extra/tf_serving_warmup_requests"
# What we use of tensorflow.serving.PredictionLog. Its own package pins TensorFlow, so it is no dependency.
_MESSAGES = messages.declare(
    {
        "ModelSpec": ["string name = 1", "string signature_name = 3"],
        "Input": ["string key = 1", "bytes tensor = 2"],
        "PredictRequest": ["ModelSpec model_spec = 1", "repeated Input inputs = 2"],
        "PredictLog": ["PredictRequest request = 1"],
        "PredictionLog": ["PredictLog predict_log = 6"],
    }
)


def sample_inputs(built: BuiltModel, count: int) -> np.ndarray:
    """Made up, so that an export gives away none of the user's data."""
    schema = built.schema
    shape = (count, *(min(side, 512) if built.is_tiled else side for side in schema.input.shape))
    if not schema.holds_images:
        return np.random.default_rng(0).integers(1, 10, shape).astype(schema.input.dtype)
    example, row, column, channel = np.indices(shape)
    waves = np.sin(7 * row / shape[1] + channel) * np.cos(5 * column / shape[2] + 2 * channel + example)
    return np.rint((waves + 1) / 2 * schema.input.white).astype(schema.input.dtype)


def write_requests(folder: str, built: BuiltModel) -> None:
    requests = {name: arguments for name, arguments, _ in export_check.cases(built, sample_inputs(built, 1))}
    logs = (records.frame(_prediction_log(name, arguments)) for name, arguments in requests.items())
    storage.write_bytes(os.path.join(folder, WARM_UP), b"".join(logs))
    name = "encoded" if "encoded" in requests else "serving_default"
    sample = {"signature_name": name, "instances": rest.to_rows(requests[name])}
    storage.write_bytes(os.path.join(folder, exports.SAMPLE_REQUEST), json.dumps(sample).encode())


def _prediction_log(signature: str, arguments: Arrays) -> bytes:
    inputs = [{"key": n, "tensor": tf.make_tensor_proto(value).SerializeToString()} for n, value in arguments.items()]
    request = {"model_spec": {"name": rest.MODEL_NAME, "signature_name": signature}, "inputs": inputs}
    return bytes(_MESSAGES["PredictionLog"](predict_log={"request": request}).SerializeToString())
