"""Writes model_dir/export/<N>: a SavedModel, which is checked against its checkpoint here or by the gate."""

import hashlib
import json
import os
import platform
import tempfile
from typing import Any

import tensorflow as tf

from configs.errors import InputError
from configs.schema import Config
from configs.user_code import model_file_digest
from pipeline import tasks
from pipeline.artifacts import exports, pretrained, vertex
from pipeline.artifacts.stage_versions import STAGE_VERSIONS
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.schema import Schema
from trainer.evaluating.chosen_model import load_chosen
from trainer.evaluating.loaded_export import LoadedExport
from trainer.exporting import export_check, sample_requests
from trainer.exporting.signatures import build_signatures
from trainer.kernels.runtime import installed_version
from trainer.learning.built_model import BuiltModel

LIBRARIES = ("shardline", "keras", "numpy", "pillow", "apache-beam", "ai-edge-litert", "apache-tvm", "tf2onnx")


def export_run(model_dir: str, config: Config, schema: Schema, dataset: Dataset | None = None) -> str:
    return export_model(*load_chosen(model_dir, config, schema), model_dir, dataset)


def export_model(
    built: BuiltModel, step: int, model_dir: str, dataset: Dataset | None, *, is_gated: bool = False
) -> str:
    """Returns the export's folder: the latest one, if it already holds this very model. Edge formats need data."""
    folder = _export(built, step, model_dir, dataset, is_gated)
    vertex.deliver(folder, vertex.folder(vertex.MODEL))
    return folder


def _export(built: BuiltModel, step: int, model_dir: str, dataset: Dataset | None, is_gated: bool) -> str:
    parent = storage.join(model_dir, "export")
    versions = {name: version for name in LIBRARIES if (version := installed_version(name))}
    weights_digest = _weights_digest(built)
    description = {
        "format_version": exports.FORMAT_VERSION,
        "step": step,
        "digest": _digest(built, weights_digest),
        "weights_digest": weights_digest,
        "schema": built.schema.to_json(),
        "config": built.config.model_dump(mode="json"),
        "libraries": {"python": platform.python_version(), "tensorflow": tf.__version__, **versions},
        "formats": [],
    }
    previous = exports.latest(parent)
    # A user's model may read files that the digest does not cover, so it is always exported anew.
    is_users = ":" in built.config.model.name
    if previous and not is_users and exports.describe(previous).get("digest") == description["digest"]:
        return previous
    with tempfile.TemporaryDirectory() as scratch:
        outputs = dict(sorted(_save(built, scratch)["serving_default"].structured_outputs.items()))
        task = tasks.find(built.schema, built.fields_of(outputs))
        description["outputs"] = {**built.model.output_kinds, **{name: own.kind for name, own in task.outputs.items()}}
        # The gate makes the same check on real examples. A user's model may well fail it, so it hears at once.
        if not is_gated or is_users or built.config.export.has_edge_formats:
            description["formats"] = _check_and_convert(built, step, scratch, dataset)
        sample_requests.write_requests(scratch, built)
        names = [entry.name for entry in storage.list_files(scratch)]
        description["files"] = {name: storage.file_digest(os.path.join(scratch, name), "sha256") for name in names}
        storage.write_json(os.path.join(scratch, exports.DESCRIPTION), description)
        return exports.publish(scratch, parent, staging_parent=model_dir)


def _check_and_convert(built: BuiltModel, step: int, folder: str, dataset: Dataset | None) -> list[Any]:
    saved_model = tf.saved_model.load(folder)
    if found := export_check.mismatches(saved_model, built, sample_requests.sample_inputs(built, 2)):
        raise InputError(
            f"Nothing was exported, because {found[0]}. "
            "Check that the model's predict() is finite, draws nothing at random and uses training=False."
        )
    if not built.config.export.has_edge_formats:
        return []
    from trainer.exporting.edge.formats import add_formats

    assert dataset is not None
    export = LoadedExport(folder, folder, step, built.schema, built.config, saved_model, built.model.output_kinds)
    return add_formats(export, built, dataset)


def _save(built: BuiltModel, folder: str) -> dict[str, Any]:
    """With only the weights that a signature reads: a discriminator, for one, stays behind."""
    signatures, module = build_signatures(built), tf.Module()
    read = {id(variable): variable for function in signatures.values() for variable in function.variables}
    # In the model's order, so that the same weights give the same bytes.
    places = {id(variable): place for place, variable in enumerate((built.frozen | built.variables).values())}
    module.weights = sorted(read.values(), key=lambda variable: places.get(id(variable), len(places)))
    for variable in read.values():  # Keras 3 names a weight after its layer's class, and a graph refuses a first `_`.
        if variable.name.startswith("_"):
            variable._handle_name = variable.name.lstrip("_")
    tf.saved_model.save(module, folder, signatures)
    return signatures


def _digest(built: BuiltModel, weights_digest: str) -> str:
    """Of all that decides an export's answers and files."""
    config = built.config
    edge = [config.export.tvm_cpu, config.gate.margin] if config.export.has_edge_formats else []
    parts = [weights_digest, STAGE_VERSIONS["export"], built.schema.to_json(), config.data.converts_profiles, edge]
    parts += [config.operating_point.key] * bool(config.operating_point.key)
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _weights_digest(built: BuiltModel) -> str:
    """What a rollback withdraws. It was 0.1.0's whole digest, and stored versions hold it, so it must not change."""
    formats = sorted({"saved_model", *built.config.export.formats})
    digest = hashlib.sha256(f"1 {tf.__version__} {formats} {model_file_digest(built.config)}".encode())
    data = built.config.data
    resizing = [] if (data.interpolation, data.fit) == ("bilinear", "stretch") else [data.interpolation, data.fit]
    frozen = [backbone.digest] if (backbone := pretrained.for_run(built.config)) else []
    decoder = ["decoder 2"] if built.schema.holds_images else []
    views = built.config.evaluate.test_time_augmentation.removeprefix("none")
    digest.update("".join([*resizing, *frozen, *decoder, views]).encode())
    for value in built.values().values():
        digest.update(value.tobytes())
    return digest.hexdigest()
