"""Prepares a config's source in root/data, and keeps cleaning away from it."""

import contextlib
import time

from configs.schema import Config
from pipeline.artifacts import leases, places
from pipeline.artifacts.outcomes import Stage
from pipeline.console.command import log
from pipeline.dataset import MANIFEST, Dataset
from pipeline.files import storage
from pipeline.files.locks import TakenOverError
from pipeline.machines import cluster
from pipeline.preparation import build
from pipeline.release import unrelated
from pipeline.release.run_folder import FOLDER_DIGITS
from pipeline.sources.correcting import with_corrections
from pipeline.sources.source import locate


def prepare_in_root(
    root: str, config: Config, stack: contextlib.ExitStack, *, is_shared: bool = False
) -> tuple[Dataset, Stage]:
    """`is_shared` is for a search's workers, of which several may begin to prepare in one bucket."""
    began = time.monotonic()
    source = with_corrections(locate(config, outputs=(root,)), root)
    is_warned = unrelated.warn_of_source(root, config, source)
    # One folder per fingerprint, so that other data or another recipe never overwrites earlier work.
    data_dir = storage.join(root, places.DATA, build.fingerprint(source, config)[:FOLDER_DIGITS])
    is_root = places.is_root(root)
    if is_root:  # Otherwise nothing is written until the source has proved good.
        stack.enter_context(leases.held(root, data_dir))
    is_reused = storage.is_file(storage.join(data_dir, MANIFEST))
    if cluster.task()[0] and not is_reused:
        log.info("Waiting for the chief to prepare %s. All workers must share --root.", data_dir)
        _wait_for(data_dir)
    try:
        dataset = build.prepare(config, data_dir, source=source)
    except TakenOverError:
        if not is_shared:
            raise
        log.info("Waiting for another worker to prepare %s.", data_dir)
        _wait_for(data_dir)
        dataset = Dataset.open(data_dir)
    if not is_root:
        stack.enter_context(leases.held(root, data_dir))
    if not is_warned:
        unrelated.warn_of_classes(root, config, dataset.schema.classes)
    return dataset, Stage("prepare", time.monotonic() - began, is_reused)


def _wait_for(data_dir: str) -> None:
    while not storage.is_file(storage.join(data_dir, MANIFEST)):
        time.sleep(1)
