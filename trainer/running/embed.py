"""Runs a backbone for pipeline.preparation.embedding, which has no TensorFlow: here, or on a Beam worker.

python -m trainer.running.embed --job=FILE
"""

import contextlib
import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from absl import flags

from configs.errors import InputError
from pipeline.artifacts import pretrained
from pipeline.console import command, events
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import records
from pipeline.machines import cluster
from pipeline.machines.capacity import usable_cores
from pipeline.preparation import embedding
from trainer.kernels.runtime import load_tensorflow

MOST_LONE_CORES = 8  # Up to so many, each core runs batches of its own, which is a tenth faster than sharing one.

_turn = threading.Lock()  # A worker may have many threads, and TensorFlow fills the cores itself.
_built: dict[str, Callable[[str], Any]] = {}  # The extractors of this worker's latest job.


def main(arguments: Sequence[str] | None = None) -> int:
    values = command.base_flags()
    flags.DEFINE_string("job", None, "Required.", values, required=True)
    return command.run_command(_embed, values, arguments, usage=__doc__)


def on_worker(job: embedding.Job, images: Dataset) -> None:
    with _turn:
        if job.folder not in _built:
            load_tensorflow()
            _built.clear()
            _built[job.folder] = _extractors(job, images)
        list(_fill(job, images, _built[job.folder]))


def _embed(values: flags.FlagValues, _: list[str]) -> None:
    try:
        job, images = pickle.loads(storage.read_bytes(values.job))
        images = images.part(*cluster.task()) if job.is_shared else images
        if images.size:
            _embed_here(job, images)
    except (InputError, FileNotFoundError):
        if storage.is_file(values.job):  # Otherwise the chief has finished, and has tidied up.
            raise


def _embed_here(job: embedding.Job, images: Dataset) -> None:
    tf = load_tensorflow(job.tpu)
    if usable_cores() <= MOST_LONE_CORES and not job.tpu and not tf.config.get_visible_devices("GPU"):
        with contextlib.suppress(RuntimeError):  # TensorFlow has already started.
            tf.config.threading.set_intra_op_parallelism_threads(1)
    from trainer.running import extraction

    events.nearly_done()
    extractors, began = _extractors(job, images), time.monotonic()
    with extraction.announced(extractors("train"), images.size) as advance:
        for count in _fill(job, images, extractors):
            advance(count)
    events.emit(text="", backbone_seconds=time.monotonic() - began)


def _extractors(job: embedding.Job, images: Dataset) -> Callable[[str], Any]:
    from trainer.engines.strategy import local_strategy
    from trainer.running import extraction

    strategy = local_strategy(job.tpu, job.config.runtime.cpu_replicas)
    backbone = pretrained.for_run(job.config, job.folder)
    assert backbone is not None
    maker = extraction.for_siblings if job.is_for_siblings else extraction.for_training
    return maker(job.config, images.schema, backbone.digest, job.cache_root, job.user, strategy)


def _fill(job: embedding.Job, images: Dataset, extractors: Callable[[str], Any]) -> Iterator[int]:
    """Yields how many more are done. It never lists a cache, which would cost each call as much as the whole job."""
    for split in images.splits:
        extractor = extractors(split)
        ids = (records.decode_features(payload)["id"][0].decode() for payload in images.payloads(split))
        keys = images.input_keys(split, extractor.schema.input_field)
        for features in extractor.computed(keys, images.payloads(split)):
            vectors = [_vector(own) if job.is_for_siblings else b"" for own in features]
            job.cache.put([next(ids) for _ in features], vectors)
            yield len(features)


def _vector(features: bytes) -> bytes:
    values = np.frombuffer(features, np.float32)
    return bytes(values[:: math.ceil(len(values) / embedding.WIDTH)].clip(-6e4, 6e4).astype(np.float16))


if __name__ == "__main__":
    command.exit_at_once(main())
