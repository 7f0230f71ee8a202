"""TensorBoard's files. A bucket cannot append, so there they are written locally and uploaded at each flush."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import vertex
from pipeline.console.command import log
from pipeline.files import storage


def folder_for(model_dir: str) -> str:
    return vertex.folder(vertex.TENSORBOARD) or storage.join(model_dir, "tensorboard")


class Summaries(contextlib.AbstractContextManager["Summaries"]):
    """Writes nothing until it is given something, so a worker that is not the chief leaves no file."""

    def __init__(self, model_dir: str) -> None:
        self._destination = folder_for(model_dir)
        self._scratch = tempfile.TemporaryDirectory() if storage.is_remote(self._destination) else None
        self._folder = self._scratch.name if self._scratch else self._destination
        self._writer: Any = None
        self._is_tracing = False

    def scalars(self, groups: Mapping[str, Mapping[str, float | None]], step: int) -> None:
        """In one op: tf.summary.scalar takes a millisecond for each, which a small model would notice."""
        tagged = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
        known = [{"tag": tag, "simple_value": value} for tag, value in tagged.items() if value is not None]
        with self._writing():
            tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=known).SerializeToString(), step)

    def pictures(self, prefix: str, pictures: Mapping[str, bytes], step: int) -> None:
        with self._writing():
            for name, png in pictures.items():
                tf.summary.image(f"{prefix}/{name}", tf.io.decode_png(png, 3)[None], step)

    def trace(self, is_wanted: bool) -> None:
        """Starts or stops the profiler."""
        if is_wanted and not self._is_tracing:
            tf.profiler.experimental.start(self._folder)
        elif self._is_tracing and not is_wanted:
            tf.profiler.experimental.stop()
            log.info("Trace: tensorboard --logdir=%s (it needs tensorboard-plugin-profile)", self._destination)
        self._is_tracing = is_wanted

    def flush(self) -> None:
        if self._writer is None:
            return
        with self._writing():
            self._writer.flush()
        if self._scratch:
            for entry in storage.list_files(self._folder):
                storage.copy_in(storage.join(self._folder, entry.name), storage.join(self._destination, entry.name))

    def __exit__(self, *_: object) -> None:
        self.trace(False)
        if self._writer is not None:
            with contextlib.suppress(tf.errors.OpError):
                self._writer.close()
        if self._scratch:
            self._scratch.cleanup()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            if self._writer is None:
                self._writer = tf.summary.create_file_writer(self._folder, flush_millis=10_000)
            with self._writer.as_default():
                yield
        except tf.errors.OpError as error:
            cause = error.message.rpartition("; ")[2]
            raise InputError(
                f"Cannot write to {self._destination}: {cause}. Free disk space, then run again."
            ) from None
