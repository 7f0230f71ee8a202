"""Prepares a config's source in root/data, and keeps cleaning away from it."""

import contextlib
import time
from typing import Any

from configs.schema import Config
from pipeline.artifacts import chief, leases, places
from pipeline.artifacts.outcomes import Stage
from pipeline.console.command import log
from pipeline.dataset import MANIFEST, Dataset
from pipeline.files import storage
from pipeline.files.locks import TakenOverError
from pipeline.machines import cluster
from pipeline.machines.tpus import Tpu
from pipeline.preparation import build, embedding
from pipeline.release import unrelated
from pipeline.release.run_folder import FOLDER_DIGITS
from pipeline.sources.correcting import with_corrections
from pipeline.sources.source import locate


def prepare_in_root(
    root: str,
    config: Config,
    stack: contextlib.ExitStack,
    *,
    beam_options: Any = None,
    tpu: Tpu | None = None,
    is_shared: bool = False,
) -> tuple[Dataset, Stage]:
    """`is_shared` is for a search's workers, of which several may begin to prepare in one bucket."""
    began = time.monotonic()
    source = with_corrections(locate(config, outputs=(root,)), root)
    is_warned = unrelated.warn_of_source(root, config, source)
    # One folder per fingerprint, so that other data or another recipe never overwrites earlier work.
    data_dir = storage.join(root, places.DATA, build.fingerprint(source, config, beam_options)[:FOLDER_DIGITS])
    is_root = places.is_root(root)
    if is_root:  # Otherwise nothing is written until the source has proved good.
        stack.enter_context(leases.held(root, data_dir))
    is_reused = storage.is_file(storage.join(data_dir, MANIFEST))
    (rank, workers), cache, seconds = cluster.task(), places.cache_for(data_dir), config.train.stall_seconds
    help_once = embedding.helper(cache)

    def is_prepared() -> bool:
        if rank:
            help_once()
        return storage.is_file(storage.join(data_dir, MANIFEST))

    if rank and not is_reused:
        log.info("Waiting for the chief to prepare %s. All workers must share --root.", data_dir)
        chief.wait_until(is_prepared, cache, seconds)
    try:
        is_awaited = not rank and (workers > 1 or is_shared)
        with chief.at_work(cache, seconds) if is_awaited else contextlib.nullcontext():
            dataset = build.prepare(config, data_dir, source=source, beam_options=beam_options, tpu=tpu)
    except TakenOverError:
        if not is_shared:
            raise
        log.info("Waiting for another worker to prepare %s.", data_dir)
        chief.wait_until(is_prepared, cache, seconds)
        dataset = Dataset.open(data_dir)
    if not is_root:
        stack.enter_context(leases.held(root, data_dir))
    if not is_warned:
        unrelated.warn_of_classes(root, config, dataset.schema.classes)
    return dataset, Stage("prepare", time.monotonic() - began, is_reused)
