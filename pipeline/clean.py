"""Lists the runs, datasets and cached work that no version, live job or latest run needs. --yes deletes them.

shardline clean --root=DIR [--yes]
"""

import os
import sys
from collections.abc import Sequence

from absl import flags

from configs.errors import InputError
from pipeline.artifacts import places, saved_run
from pipeline.console import command
from pipeline.console.command import log
from pipeline.dataset import MANIFEST
from pipeline.files import storage
from pipeline.release import inventory, report


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("root", "runs/demo", "The --root of `shardline run`.", values)
    flags.DEFINE_bool("yes", False, "Delete what is listed.", values)
    return command.run_command(_clean, values, arguments, usage=__doc__)


def _clean(values: flags.FlagValues, _: list[str]) -> None:
    root, total = storage.normalize(values.root), 0
    inventory.check_root(root)
    folders = [folder for folder in inventory.unneeded(root) if not os.path.islink(folder)]
    for folder in folders:
        size = sum(entry.size for entry in storage.list_files(folder))
        if values.yes:
            if folder not in inventory.unneeded(root):  # A job has begun since.
                continue
            _delete(folder)
        log.info("%10s MB  %s", f"{size / 1e6:,.1f}", folder)
        total += size
    if cached := inventory.unneeded_in_cache(root, folders):
        size = sum(entry.size for entry in cached)
        for entry in cached if values.yes else ():
            storage.remove(storage.join(root, places.CACHE, entry.name))
        log.info("%10s MB  %s, in part", f"{size / 1e6:,.1f}", storage.join(root, places.CACHE))
        total += size
    if values.yes and folders and places.is_root(root):  # The report lists the runs.
        report.refresh(root)
    if not (folders or cached):
        log.info("Everything in %s is needed.", root)
    else:
        log.info("Freed %s MB." if values.yes else "Add --yes to delete these, and free %s MB.", f"{total / 1e6:,.1f}")


def _delete(folder: str) -> None:
    """What marks work as finished goes first, so that a deletion that is cut off leaves nothing that looks whole."""
    markers = [f"model.ckpt-{step}.json" for step in saved_run.checkpoint_steps(folder)]
    for name in (*markers, "checkpoint", "stages.json", saved_run.FILE_NAME, MANIFEST):
        storage.remove(storage.join(folder, name))
    storage.remove_tree(folder)
    if storage.list_files(folder):
        raise InputError(f"Some of {folder} cannot be deleted. Check its permissions.")


if __name__ == "__main__":
    sys.exit(main())
