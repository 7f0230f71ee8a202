"""Real exports of models with no weights, whose outputs a test can work out for itself."""

import json
from pathlib import Path

import tensorflow as tf

from configs.loader import build_config
from pipeline.artifacts import exports
from tests.support.schemas import schema_for
from trainer.exporting.signatures import build_signatures
from trainer.learning.built_model import BuiltModel
from trainer.model import Model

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


class Weightless(BuiltModel):
    def __init__(self, model):
        self.model, self.config, self.schema = model, model.config, model.schema


def write_export(folder, model_class, *, classes=(), dtype="uint8", has_several_labels=False, **data):
    kind = {Mirror: "pairs", BrightestChannel: "masks", ChannelLabels: "classes"}[model_class]
    config = build_config(
        {"name": "plain", "data": {"kind": kind, "size": 16, **data}, "model": {"name": "plain.py:Model"}}
    )
    schema = schema_for(config.data, classes, dtype, "labels" * has_several_labels, COLOURS * (kind == "masks"))
    signatures = build_signatures(built := Weightless(model_class(config, schema)))
    outputs = signatures["serving_default"].structured_outputs
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    description = {
        "format_version": exports.FORMAT_VERSION,
        "step": 1,
        "schema": schema.to_json(),
        "config": config.model_dump(mode="json"),
        "outputs": {name: field.kind for name, field in built.fields_of(outputs).items()},
    }
    sample = {"instances": [[[[9] * config.data.channels]]]}
    for name, document in ((exports.DESCRIPTION, description), (exports.SAMPLE_REQUEST, sample)):
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(json.dumps(document))
    return str(Path(folder).absolute())
