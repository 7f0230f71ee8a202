"""The folders that Vertex AI names for a job, in its AIP_* variables."""

import os
import tempfile

from pipeline.artifacts import exports
from pipeline.console.command import log
from pipeline.files import ownership, storage

CHECKPOINTS, MODEL, TENSORBOARD = "AIP_CHECKPOINT_DIR", "AIP_MODEL_DIR", "AIP_TENSORBOARD_LOG_DIR"


def folder(variable: str) -> str | None:
    return storage.normalize(os.environ[variable]) if os.environ.get(variable) else None


def deliver(export_folder: str, destination: str | None) -> None:
    """Vertex expects one SavedModel at the top of its model folder, with no version number."""
    if destination:
        if not exports.describe(destination):
            ownership.check_unused(destination, [exports.GRAPH], MODEL)
        with tempfile.TemporaryDirectory() as scratch:
            exports.mirror(export_folder, scratch)
            storage.remove(storage.join(destination, exports.GRAPH))
            exports.copy_graph_last(scratch, destination)
        log.info("Copied to %s: %s", MODEL, destination)
