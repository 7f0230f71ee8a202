"""One loaded version, which answers a :predict body in bounded memory."""

import math
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

from pipeline.artifacts import exports
from pipeline.artifacts.exports import FULL_RESOLUTION, MAX_NETWORK_PIXELS
from pipeline.formats import decoding
from pipeline.formats.recognition import UnreadableImageError
from trainer.evaluating.loaded_export import loaded
from trainer.model import Arrays
from trainer.serving import limits, protocol
from trainer.serving.limits import RequestError

FILES = "image_bytes"


class LiveModel:
    def __init__(self, folder: str) -> None:
        name = posixpath.basename(folder)
        self.version = name if name.isdigit() else "1"
        self.identity = f"{self.version}-{exports.content_digest(folder)}"  # Another root has a version 1 too.
        with loaded(folder) as self.export:
            graph = saved_model_pb2.SavedModel.FromString(Path(self.export.local_folder, exports.GRAPH).read_bytes())
            self.sample_request = Path(self.export.local_folder, exports.SAMPLE_REQUEST).read_bytes()
        self.signature_definitions = {name: _as_json(d) for name, d in graph.meta_graphs[0].signature_def.items()}
        self.specs = {
            name: {
                argument: protocol.Spec(np.dtype(spec.dtype.as_numpy_dtype), tuple(spec.shape))
                for argument, spec in function.structured_input_signature[1].items()
            }
            for name, function in self.export.saved_model.signatures.items()
        }
        self._size = self.export.schema.input.shape[:2]
        self.answer(self.sample_request)  # The first call is slow; no client should wait for it.

    def answer(self, body: bytes) -> str:
        """The response's JSON."""
        request = protocol.parse(body, self.specs)
        self._check_count(request)
        self._check_sizes(request.arguments)
        try:
            parts = list(self._outputs_in_parts(request))
        except tf.errors.InvalidArgumentError as error:
            cause = next(line for line in reversed(error.message.splitlines()) if line.strip() and "[[" not in line)
            raise RequestError(f"The model refused the input: {cause.strip()}") from None
        outputs = parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        return protocol.response_text(outputs, is_rows=request.is_rows)

    def _outputs_in_parts(self, request: protocol.Call) -> Iterator[Arrays]:
        """A few examples to a call, which bounds the network's memory."""
        signature, arguments = request.signature, request.arguments
        counts = set(map(len, arguments.values()))
        if len(counts) > 1 or any(shape.rank == 0 or shape[0] for shape in self._output_shapes(signature).values()):
            yield self.export.call(signature, arguments)  # A user's own signature, which has no row an example.
            return
        size = arguments["image"].shape[1:3] if "image" in arguments else ()
        step = max(1, limits.PIXELS_A_CALL // max(math.prod(size), math.prod(self._size)))
        for start in range(0, counts.pop(), step):
            yield self.export.call(signature, {name: value[start : start + step] for name, value in arguments.items()})

    def _check_sizes(self, arguments: Arrays) -> None:
        sizes, share = [arguments["image"].shape[1:3] if "image" in arguments else self._size], 0.0
        for index, content in enumerate(arguments.get(FILES, ())):
            try:
                sizes.append(decoding.size_of(content, ["PNG", "JPEG"]))
            except UnreadableImageError:
                raise RequestError(f"Item {index} of {FILES} is not a PNG or JPEG file.") from None
            most = limits.megapixels_for(content, self.export.schema.input.dtype)
            if (share := share + math.prod(sizes[-1]) / (most * 1e6)) > 1:
                raise RequestError(f"The images hold over {most} megapixels. Send fewer, or shrink them.", 413)
        limits.check_sides(sizes)

    def _check_count(self, request: protocol.Call) -> None:
        """A small body can stand for a huge batch at the model's own size, or for a huge answer."""
        arguments, fields = request.arguments, self.export.task(request.signature).outputs
        size = arguments["image"].shape[1:3] if request.signature == FULL_RESOLUTION else (0,)
        shapes = (s for n, s in self._output_shapes(request.signature).items() if not fields[n].is_spatial)
        values = sum(math.prod(side or 1 for side in shape[1:]) for shape in shapes if shape.rank)
        most = MAX_NETWORK_PIXELS // max(math.prod(size), math.prod(self._size))
        count, most = max(map(len, arguments.values())), max(1, min(most, limits.MAX_OUTPUT_VALUES // max(1, values)))
        if count > most:
            raise RequestError(f"The request has {count} examples. Send at most {most} at a time.", 413)

    def _output_shapes(self, signature: str) -> dict[str, tf.TensorShape]:
        outputs = self.export.saved_model.signatures[signature].structured_outputs
        return {name: value.shape for name, value in outputs.items() if value.shape.rank is not None}


def _as_json(definition: Any) -> dict[str, Any]:
    return dict(json_format.MessageToDict(definition, preserving_proto_field_name=True))
