"""Real exports of models with no weights, whose outputs a test can work out for itself."""

import dataclasses
import json
from pathlib import Path

import tensorflow as tf

from configs.loader import build_config
from pipeline.artifacts import exports
from pipeline.dataset import Schema
from trainer.exporting.signatures import build_signatures
from trainer.model import Model, output_kind

COLOURS = ((200, 0, 0), (0, 200, 0), (0, 0, 200))


class Mirror(Model):
    """Draws its input, and measures it."""

    def build(self):
        return {}

    def predict(self, inputs):
        return {"output": inputs + 0, "mean": tf.reduce_mean(inputs, (1, 2))}

    losses = metrics = None


class BrightestChannel(Mirror):
    output_kinds = {"mask": "mask"}  # noqa: RUF012

    def predict(self, inputs):
        return {"mask": tf.argmax(inputs, 3, tf.int32)[..., None]}


class ChannelLabels(Mirror):
    """Each class is as likely as a channel is bright."""

    output_kinds = {"chosen": "labels"}  # noqa: RUF012

    def predict(self, inputs):
        probabilities = tf.gather(tf.reduce_mean(inputs, (1, 2)), tf.range(len(self.schema.classes)) % 3, axis=1)
        is_several = "labels" in self.schema.kinds
        return {"probabilities": probabilities, **({"chosen": probabilities > 0.5} if is_several else {})}


def write_export(folder, model_class, *, classes=(), dtype="uint8", has_several_labels=False, **data):
    kind = {Mirror: "pairs", BrightestChannel: "masks", ChannelLabels: "classes"}[model_class]
    config = build_config(
        {"name": "plain", "data": {"kind": kind, "size": 16, **data}, "model": {"name": "plain.py:Model"}}
    )
    schema = Schema.from_config(config.data, dtype=dtype, classes=classes, has_several_labels=has_several_labels)
    schema = dataclasses.replace(schema, colours=COLOURS if kind == "masks" else ())
    signatures = build_signatures(model_class(config, schema))
    outputs = signatures["serving_default"].structured_outputs
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    description = {
        "format_version": exports.FORMAT_VERSION,
        "step": 1,
        "schema": dataclasses.asdict(schema),
        "config": config.model_dump(mode="json"),
        "outputs": {n: output_kind(n, v, model_class.output_kinds) for n, v in outputs.items()},
    }
    sample = {"instances": [[[[9] * config.data.channels]]]}
    for name, document in ((exports.DESCRIPTION, description), (exports.SAMPLE_REQUEST, sample)):
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(json.dumps(document))
    return str(Path(folder).absolute())
