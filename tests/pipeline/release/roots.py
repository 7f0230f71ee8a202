"""Quick runs of the whole chain, on the times table."""

import json
from pathlib import Path

from pipeline.artifacts import exports
from pipeline.files import storage
from pipeline.release.registry import Registry
from tests.support.commands import call

TRAINS, EXPORTS, INSPECTS = (
    ["trainer.task", "--mode=all"],
    ["trainer.task", "--mode=export"],
    ["trainer.running.inspection"],
)
TABLE = [
    "--config=times_table",
    "--engine=strategy",
    "--set=runtime.xla=false",
    "--set=optimizers.main.learning_rate=0.1",
    "--set=gate.beat_baseline=false",
]


def run(*flags, steps=50, root="root"):
    return call("pipeline.run", *TABLE, f"--root={root}", f"--train_steps={steps}", *flags)


def served(root="root"):
    return [version.lineage for version in Registry(storage.normalize(root)).versions()]


def forget(path, *keys):
    document = json.loads(Path(path).read_text())
    Path(path).write_text(json.dumps({key: value for key, value in document.items() if key not in keys}))


def forget_checksums(export_folder):
    """As b4d5964 wrote it."""
    forget(Path(export_folder, exports.DESCRIPTION), "files")
