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
from pipeline.console.command import log, printable
from pipeline.formats import images, masks
from trainer.evaluating.loaded_export import loaded
from trainer.exporting.decoding.pixels import turns_upright
from trainer.model import Arrays
from trainer.serving import inference, limits, protocol
from trainer.serving.limits import RequestError

FILES = "image_bytes"
IGNORES_ORIENTATION = (
    "%s was exported by an earlier release, so its `encoded` signature reads sideways photos sideways. "
    "`shardline train --model_dir=DIR --mode=export` exports its run anew, with no training."
)


class LiveModel:
    def __init__(self, folder: str) -> None:
        name = posixpath.basename(folder)
        self.version = name if name.isdigit() else "1"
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
        self._turns_upright = turns_upright(graph.meta_graphs[0].graph_def)
        if "encoded" in self.specs and not self._turns_upright:
            log.warning(IGNORES_ORIENTATION, printable(folder))
        self._size = self.export.schema.shapes[self.export.schema.input_field][:2]
        self._drawn = {name: kind for name, kind in self.export.kinds().items() if kind in inference.DRAWN_KINDS}
        self.answer(self.sample_request)  # The first call is slow; no client should wait for it.

    def answer(self, body: bytes) -> str:
        """The response's JSON."""
        request = protocol.parse(body, self.specs)
        self._check_count(request)
        try:
            parts = list(self._outputs_in_parts(request))
        except tf.errors.InvalidArgumentError as error:
            cause = next(line for line in reversed(error.message.splitlines()) if line.strip() and "[[" not in line)
            raise RequestError(f"The model refused the input: {cause.strip()}") from None
        outputs = parts[0] if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
        return protocol.response_text(outputs, is_rows=request.is_rows)

    def _outputs_in_parts(self, request: protocol.Call) -> Iterator[Arrays]:
        """A few examples to a call, and a file that is too large for the graph by itself."""
        signature, arguments = request.signature, request.arguments
        counts = set(map(len, arguments.values()))
        if len(counts) > 1 or any(shape.rank == 0 or shape[0] for shape in self._output_shapes(signature).values()):
            yield self.export.call(signature, arguments)  # A user's own signature, which has no row an example.
            return
        costs = [self._pixels_held(size) for size in self._checked_sizes(arguments)]
        step = max(1, limits.PIXELS_A_CALL // max(costs))
        for start in range(0, counts.pop(), step):
            if FILES in arguments and costs[start] > MAX_NETWORK_PIXELS:
                yield self._on_large_file(signature, arguments[FILES][start], start)
            else:
                yield self.export.call(signature, {n: value[start : start + step] for n, value in arguments.items()})

    def _on_large_file(self, signature: str, content: bytes, index: int) -> Arrays:
        """The graph holds 50 bytes a pixel. So the file is shrunk before it, and what is drawn is enlarged after it."""
        try:
            pixels = images.read(
                content,
                name=FILES,
                max_megapixels=limits.MAX_DECODED_MEGAPIXELS,
                apply_color_profile=self.export.config.data.converts_profiles,
                turn=self._turns_upright,  # As the graph treats a smaller file.
            ).pixels
            inference.check_depth(pixels, self.export)
        except images.UnreadableImageError as error:
            raise RequestError(f"Item {index} of {FILES} cannot be read: {error}.") from None
        size, small = pixels.shape[:2], inference.fit_input(pixels, self.export, resize=True)
        del pixels
        outputs = self.export.call(signature, {FILES: np.array([images.encode(small, "small.png")], object)})
        for name, kind in self._drawn.items():
            files = outputs[f"{name}_bytes"]
            drawn = images.decode(files[0], name=name, max_megapixels=math.inf)
            if kind == "mask":
                files[0] = masks.encode(inference.at_input_size(drawn, kind, size, self.export))
            else:
                files[0] = images.encode_quickly(inference.at_input_size(drawn, kind, size, self.export))
        return outputs

    def _check_count(self, request: protocol.Call) -> None:
        """A small body can stand for a huge batch at the model's own size, or for a huge answer."""
        arguments, kinds = request.arguments, self.export.kinds(request.signature)
        size = arguments["image"].shape[1:3] if request.signature == FULL_RESOLUTION else (0,)
        shapes = (s for n, s in self._output_shapes(request.signature).items() if kinds[n] not in inference.DRAWN_KINDS)
        values = sum(math.prod(side or 1 for side in shape[1:]) for shape in shapes if shape.rank)
        most = MAX_NETWORK_PIXELS // max(math.prod(size), math.prod(self._size))
        count, most = max(map(len, arguments.values())), max(1, min(most, limits.MAX_OUTPUT_VALUES // max(1, values)))
        if count > most:
            raise RequestError(f"The request has {count} examples. Send at most {most} at a time.", 413)

    def _checked_sizes(self, arguments: Arrays) -> list[tuple[int, ...]]:
        """Each file's height and width, or the one size of a batch of pixels."""
        if FILES not in arguments:
            sizes = [arguments["image"].shape[1:3] if "image" in arguments else self._size]
            limits.check_sides(sizes)
            return sizes
        sizes, share = [], 0.0
        for index, content in enumerate(arguments[FILES]):
            try:
                sizes.append(images.header_size(content, ["PNG", "JPEG"])[::-1])
            except images.UnreadableImageError:
                raise RequestError(f"Item {index} of {FILES} is not a PNG or JPEG file.") from None
            most = limits.megapixels_for(content)
            if self._drawn and self.export.schema.dtype == "uint16":  # Its PNGs hardly compress.
                most = limits.MAX_DECODED_MEGAPIXELS // 4
            share += math.prod(sizes[-1]) / (most * 1e6)
            if share > 1:
                raise RequestError(f"The images hold over {most} megapixels. Send fewer, or shrink them.", 413)
        limits.check_sides(sizes)
        return sizes

    def _pixels_held(self, size: tuple[int, ...]) -> int:
        """While an input is resized to the model's size and back, one side after the other."""
        return math.prod(map(max, size, self._size))

    def _output_shapes(self, signature: str) -> dict[str, tf.TensorShape]:
        outputs = self.export.saved_model.signatures[signature].structured_outputs
        return {name: value.shape for name, value in outputs.items() if value.shape.rank is not None}


def _as_json(definition: Any) -> dict[str, Any]:
    return dict(json_format.MessageToDict(definition, preserving_proto_field_name=True))
