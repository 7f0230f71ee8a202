"""A whole prediction: plan the chunks, have those that are left predicted, and gather the results."""

import contextlib
import math
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts import exports, profiles
from pipeline.console.background import repeating
from pipeline.console.command import log
from pipeline.fields import drawn
from pipeline.files import locks, storage
from pipeline.preparation import drift, profiling
from pipeline.preparation.workers import BEAM_FROM_FILES, Workers
from pipeline.schema import Schema
from pipeline.sources.items import SourceFile
from trainer.reporting.counting import counting
from trainer.serving import chunks, inference, input_files, output_files, prediction, progress

POLL_SECONDS, BUCKET_POLL_SECONDS = 1, 15


def predict(
    export_folder: str, config: Config, source: str, options: prediction.Options, beam_options: Any = None
) -> None:
    output_dir, schema = options.output_dir, exports.schema_and_config(export_folder)[0]
    inference.check_min_score(options.min_score, schema)
    shared = storage.join(progress.folder(output_dir), "work")
    with _own_progress(output_dir) as check_owner, storage.scratch_folder(shared) as scratch:
        workers = Workers(beam_options, scratch, shared, "--output_dir")
        files = input_files.of_any_source(source, output_dir, config, schema, scratch)
        sizes, calls = _plan(files, export_folder, schema, options, workers)
        del files  # A long list is gone before the model loads.
        pending = {key: sizes[key] for key in calls}
        total, left = sum(sizes.values()), sum(pending.values())
        step = exports.describe(export_folder)["step"]
        log.info("Predicting %s files with %s (step %d).", f"{total:,}", export_folder, step)
        if left < total:
            log.info("%s of them were predicted before.", f"{total - left:,}")
        with _shown_progress(output_dir, pending, total):
            # One worker, since TensorFlow spreads each batch over the cores itself.
            workers.run([*calls.values()], is_large=left >= BEAM_FROM_FILES, threads=1, needs_tensorflow=True)
        check_owner()
        whole = prediction.gather((progress.read(output_dir, key) for key in sizes), output_dir)
        if "boxes" in exports.outputs(export_folder, schema):
            output_files.write_coco_results(output_dir, source, schema)
    _warn_of_drift(export_folder, schema, whole.measured)
    prediction.report_failures(whole, output_dir)  # If it raises, the chunks stay, for when the files are mended.
    storage.remove_tree(progress.folder(output_dir))


def _plan(
    files: list[SourceFile], folder: str, schema: Schema, options: prediction.Options, workers: Workers
) -> tuple[dict[str, int], dict[str, str]]:
    """Every chunk's size by its key, and a call for each that is left."""
    output_dir, outputs = options.output_dir, exports.outputs(folder, schema)
    output_files.check_overwrites(output_dir, files, outputs)
    digest, finished = exports.content_digest(folder), progress.finished_keys(output_dir)
    if storage.is_remote(workers.folder) and not storage.is_remote(folder):
        exports.copy_graph_last(folder, folder := storage.join(workers.folder, f"model-{digest[:12]}"))
    options, sizes, calls = options._replace(measure_every=math.ceil(len(files) / profiling.SAMPLE)), {}, {}
    for chunk in chunks.split(files, drawn(outputs)):
        key = progress.key_of(chunk, digest, options.full_resolution, options.max_megapixels, options.min_score)
        sizes[key] = len(chunk.files)
        if not (key in finished and progress.keep_if_whole(output_dir, key)):
            reachable = chunk._replace(files=workers.reachable(chunk.files))
            calls[key] = workers.submit(prediction.predict_chunk, key, reachable, folder, digest, options)
    return sizes, calls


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


def _warn_of_drift(folder: str, schema: Schema, measured: list[dict[str, list[float]]]) -> None:
    run = posixpath.dirname(posixpath.dirname(folder))
    known = profiles.Profile.load(folder, exports.DATA_PROFILE) or profiles.Profile.load(run)
    if known is None:
        log.info("Drift was not checked: `shardline run` has kept no profile of this model's training data.")
    elif len(measured) >= drift.LEAST_EXAMPLES:
        for finding in drift.of_inputs(known, profiling.of_inputs(measured, known, schema)):
            if finding.has_drifted:
                log.warning("The inputs have drifted from the training data. %s.", finding.text)
