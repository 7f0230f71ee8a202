"""A whole prediction: plan the chunks, have those that are left predicted, and gather the results."""

import contextlib
import dataclasses
import hashlib
import math
import os
import pickle
import posixpath
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts import exports, profiles
from pipeline.console.background import repeating
from pipeline.console.command import check_not_stopped, log
from pipeline.dataset import Schema
from pipeline.files import locks, storage
from pipeline.preparation import drift, profiling
from pipeline.sources.items import SourceFile
from trainer.reporting.counting import counting
from trainer.serving import chunks, input_files, output_files, prediction
from trainer.serving.bulk import progress, worker

BEAM_FROM_FILES = 2000  # Beam takes seconds to import and start, and on one machine it earns none back.
POLL_SECONDS, BUCKET_POLL_SECONDS = 1, 15
TRANSFERS = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    export_folder: str
    config: Config
    schema: Schema
    source: str
    options: prediction.Options
    beam_options: Any  # None unless Beam's flags were given.
    is_elsewhere: bool  # Whether workers may be on other machines.


def carry_out(order: Order) -> None:
    output_dir = order.options.output_dir
    with _own_progress(output_dir) as check_owner, _scratch_folder(output_dir) as scratch:
        job, keys, pending = _plan(order, scratch)
        total, left = sum(keys.values()), sum(pending.values())
        log.info("Predicting %s files with %s.", f"{total:,}", order.export_folder)
        if left < total:
            log.info("%s of them were predicted before.", f"{total - left:,}")
        with _shown_progress(output_dir, pending, total):
            if pending and (order.beam_options or left >= BEAM_FROM_FILES):
                from pipeline.preparation import beam_runners
                from trainer.serving.bulk import beam_job

                beam_job.run(list(pending), job, order.beam_options or beam_runners.parse_options([]), scratch)
            else:
                for key in pending:
                    check_not_stopped()
                    worker.predict(key, job)
        check_owner()
        if missing := pending.keys() - progress.finished_keys(output_dir):
            raise InputError(
                f"The workers left no result of {len(missing):,} chunks in {output_dir}. "
                "They must share that folder with this machine; a bucket does."
            )
        whole = prediction.gather((progress.read(output_dir, key) for key in keys), output_dir)
    _warn_of_drift(order, whole.measured)
    prediction.report_failures(whole, output_dir)  # If it raises, the chunks stay, for when the files are mended.
    storage.remove_tree(progress.folder(output_dir))


def _plan(order: Order, scratch: str) -> tuple[worker.Job, dict[str, int], dict[str, int]]:
    """Returns every chunk's size by its key, and those left. The list of files is gone before the model loads."""
    options, output_dir = order.options, order.options.output_dir
    files = input_files.of_any_source(order.source, output_dir, order.config, order.schema, scratch)
    kinds = exports.describe(order.export_folder).get("outputs", {})
    output_files.check_overwrites(output_dir, files, kinds, order.schema)
    uploads = order.is_elsewhere and storage.is_remote(output_dir)
    work_folder = storage.join(progress.folder(output_dir), "work") if uploads else scratch
    digest, finished = exports.content_digest(order.export_folder), progress.finished_keys(output_dir)
    job = worker.Job(
        _uploaded_export(order.export_folder, work_folder, digest) if uploads else order.export_folder,
        digest,
        work_folder,
        options._replace(measure_every=math.ceil(len(files) / profiling.SAMPLE)),
    )
    storage.remove(job.failure_path)

    def plan_one(chunk: chunks.Chunk) -> tuple[str, int, bool]:
        key = progress.key_of(chunk, digest, options.full_resolution, options.max_megapixels)
        is_finished = key in finished and progress.keep_if_whole(output_dir, key)
        if not is_finished:
            chunk = chunk._replace(files=[_uploaded(file, work_folder) for file in chunk.files]) if uploads else chunk
            storage.write_bytes(storage.join(work_folder, key), pickle.dumps(chunk), durable=False)
        return key, len(chunk.files), is_finished

    pool = ThreadPoolExecutor(TRANSFERS if storage.is_remote(output_dir) else 1)
    try:
        planned = list(pool.map(plan_one, chunks.split(files, order.schema.dtype)))
    finally:
        pool.shutdown(cancel_futures=True)
    return job, {key: size for key, size, _ in planned}, {key: size for key, size, is_done in planned if not is_done}


def _uploaded(file: SourceFile, work_folder: str) -> SourceFile:
    """Remote workers cannot read this machine's disk. A file that it cannot read either is listed by them."""
    if storage.is_remote(file.path) or not os.access(file.path, os.R_OK):
        return file
    path = storage.join(work_folder, "inputs", hashlib.sha256(os.fsencode(file.name)).hexdigest())
    storage.copy_in(file.path, path)
    return file._replace(path=path)


def _uploaded_export(folder: str, work_folder: str, digest: str) -> str:
    if storage.is_remote(folder):
        return folder
    exports.copy_graph_last(folder, copy := storage.join(work_folder, f"model-{digest[:12]}"))
    return copy


@contextlib.contextmanager
def _own_progress(output_dir: str) -> Iterator[Any]:
    """A command that is refused before its first chunk leaves nothing behind."""
    folder, is_new = progress.folder(output_dir), not os.path.exists(output_dir)
    storage.check_writable(output_dir)
    is_resumed = os.path.isdir(folder)
    with locks.own_folder(folder) as check_owner:
        if is_resumed:
            storage.remove_partial_files(output_dir)
        try:
            yield check_owner
        except InputError as error:
            if not isinstance(error, locks.TakenOverError) and not progress.finished_keys(output_dir):
                storage.remove_tree(folder)
                if is_new and os.path.isdir(output_dir) and not os.listdir(output_dir):
                    os.rmdir(output_dir)
            raise


@contextlib.contextmanager
def _scratch_folder(output_dir: str) -> Iterator[str]:
    if storage.is_remote(output_dir):
        with tempfile.TemporaryDirectory(prefix="shardline-") as temporary:
            yield temporary
        return
    # Beside the results, so that workers on a shared disk see it, and /tmp's size is no limit.
    folder = os.path.join(progress.folder(output_dir), "work")
    storage.remove_tree(folder)
    os.makedirs(folder)
    try:
        yield folder
    finally:
        storage.remove_tree(folder)


@contextlib.contextmanager
def _shown_progress(output_dir: str, pending: dict[str, int], total: int) -> Iterator[None]:
    """From the finished chunks' files, since not every runner has metrics."""
    waiting = dict(pending)
    with counting("predicted", "files", total - sum(pending.values()), total) as advance:

        def look() -> None:
            with contextlib.suppress(InputError):  # The job itself says so if the folder is out of reach.
                if count := sum(waiting.pop(key, 0) for key in progress.finished_keys(output_dir)):
                    advance(count)

        with repeating(look, BUCKET_POLL_SECONDS if storage.is_remote(output_dir) else POLL_SECONDS):
            yield
        look()


def _warn_of_drift(order: Order, measured: list[dict[str, list[float]]]) -> None:
    folder = order.export_folder
    run = posixpath.dirname(posixpath.dirname(folder))
    paths = storage.join(folder, exports.DATA_PROFILE), storage.join(run, profiles.FILE_NAME)
    known = next(filter(None, map(profiles.read, paths)), None)
    if known is None:
        log.info("Drift was not checked: `shardline run` has kept no profile of this model's training data.")
    elif len(measured) >= drift.LEAST_EXAMPLES:
        for finding in drift.of_inputs(known, profiling.of_inputs(measured, known, order.schema)):
            if finding.has_drifted:
                log.warning("The inputs have drifted from the training data. %s.", finding.text)
