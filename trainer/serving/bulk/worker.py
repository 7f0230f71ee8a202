"""What a worker does with a chunk, in whichever process or thread it is."""

import functools
import pickle
import threading
from typing import TYPE_CHECKING, NamedTuple

from configs.errors import InputError
from pipeline.files import storage
from trainer.kernels.runtime import load_tensorflow
from trainer.serving import prediction
from trainer.serving.bulk import progress

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

_loading = threading.Lock()


class Job(NamedTuple):
    export_folder: str
    export_digest: str
    work_folder: str  # It holds each chunk, under its key.
    options: prediction.Options

    @property
    def failure_path(self) -> str:
        return storage.join(self.work_folder, "failure.txt")


def predict(key: str, job: Job) -> None:
    try:
        with _loading:
            export = _export(job.export_folder, job.export_digest)
        chunk = pickle.loads(storage.read_bytes(storage.join(job.work_folder, key)))
        progress.write(job.options.output_dir, key, prediction.predict_chunk(export, chunk, job.options))
    except InputError as error:
        storage.write_bytes(job.failure_path, str(error).encode(errors="backslashreplace"), durable=False)
        raise


@functools.lru_cache(maxsize=1)
def _export(folder: str, digest: str) -> "LoadedExport":
    """Once for each process. A cluster's worker outlives a job, and the folder may hold another model by the next."""
    load_tensorflow()

    from trainer.evaluating.loaded_export import loaded

    with loaded(folder) as export:
        return export
