"""An export, loaded to be called."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from configs.loader import build_config
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts import exports
from pipeline.fields import FieldKind
from pipeline.machines.allocator import long_lived
from pipeline.schema import Schema
from pipeline.tasks.base import Task
from trainer.model import Arrays, output_fields


class LoadedExport(NamedTuple):
    folder: str
    local_folder: str
    step: int
    schema: Schema
    config: Config
    saved_model: Any
    output_kinds: Mapping[str, FieldKind] = {}

    def task(self, signature: str = "serving_default") -> Task:
        outputs = self.saved_model.signatures[signature].structured_outputs
        return tasks.find(self.schema, output_fields(dict(sorted(outputs.items())), self.output_kinds, self.schema))

    def call(self, signature: str, arguments: Arrays) -> Arrays:
        outputs = self.saved_model.signatures[signature](**{name: tf.constant(v) for name, v in arguments.items()})
        return {name: outputs[name].numpy() for name in sorted(outputs)}

    def serve(self, inputs: np.ndarray) -> Arrays:
        """The default signature, on a batch as a dataset stores it."""
        arguments = {"image": inputs} if self.schema.holds_images else {"input": inputs.astype(np.float32)}
        return self.call("serving_default", arguments)


@contextlib.contextmanager
def loaded(folder: str) -> Iterator[LoadedExport]:
    with tempfile.TemporaryDirectory() as scratch:
        exports.mirror(folder, scratch)  # Under a plain name: TensorFlow reads brackets in a path as a pattern.
        description = exports.describe(folder)
        if not description:
            raise InputError(f"{folder} was not exported by Shardline: it has no {exports.DESCRIPTION}.")
        try:
            known = description["step"], Schema.from_json(description["schema"]), build_config(description["config"])
            with long_lived():
                export = LoadedExport(
                    folder, scratch, *known, tf.saved_model.load(scratch), description.get("outputs", {})
                )
        except (KeyError, OSError, ValueError, IndexError, tf.errors.OpError) as error:
            raise InputError(f"The export {folder} does not load ({error}). {exports.HINT}") from None
        yield export
