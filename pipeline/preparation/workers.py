"""Shares out a job's calls. Each travels in a file, so Beam moves only names, with transforms that every runner has."""

import collections
import functools
import hashlib
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from configs.errors import InputError
from pipeline.console.command import check_not_stopped
from pipeline.files import storage
from pipeline.machines.tpus import Tpu
from pipeline.sources.items import SourceFile

TRANSFERS = 16
BEAM_FROM_FILES = 2000  # Beam takes seconds to import and start, and on one machine it earns none back.


def options_from(beam_flags: Sequence[str], own_flags: Iterable[str]) -> Any:
    """None without flags, since Beam takes seconds to import."""
    if not beam_flags:
        return None
    from pipeline.preparation import beam_runners

    return beam_runners.parse_options(beam_flags, [f"--{name}" for name in own_flags])


class Workers:
    def __init__(self, options: Any, scratch: str, shared: str, flag: str, tpu: Tpu | None = None) -> None:
        """`options` are Beam's, if any were given. `scratch` is local. Remote workers use `shared`, under `flag`."""
        self._options, self._scratch, self.folder, self.shared = options, scratch, scratch, shared
        self.has_options, self.tpu = bool(options), tpu
        if options:
            from pipeline.preparation import beam_runners

            beam_runners.check_reachable(options, shared, flag)
            self.folder = scratch if beam_runners.runs_locally(options) else shared
        self._transfers, self._writes = ThreadPoolExecutor(TRANSFERS), collections.deque[Future[None]]()
        self._uploaded = functools.cache(self._upload)

    def reachable(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Remote workers cannot read this machine's disk."""
        if not storage.is_remote(self.folder):
            return list(files)
        return list(self._transfers.map(self._uploaded, files))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> str:
        """Returns the call's name. A job's graph is copied many times, and Dataflow refuses one over 10 MB."""
        path = storage.join(self.folder, f"call-{uuid.uuid4().hex}")
        content = pickle.dumps((function, arguments))
        if len(self._writes) == TRANSFERS:  # One at a time, a million images' calls would take a bucket many minutes.
            self._writes.popleft().result()
        self._writes.append(self._transfers.submit(storage.write_bytes, path, content, durable=False))
        return path

    def run(
        self,
        calls: Sequence[str],
        *,
        is_large: bool,
        threads: int,
        wants_processes: bool = False,
        needs_tensorflow: bool = False,
    ) -> list[Any]:
        """Their results. Beam takes seconds to start, so a small job does without unless Beam's flags were given."""
        threads = min(threads, len(calls))
        while self._writes:
            self._writes.popleft().result()
        if calls and (self._options or is_large):
            from pipeline.preparation import beam_runners

            options = beam_runners.with_workers(self._options, threads, wants_processes)
            pipeline = beam_runners.new_pipeline(options, self.folder, self._scratch, needs_tensorflow=needs_tensorflow)
            beam_runners.carry_out(pipeline, options, perform, calls, storage.join(self.folder, "failure.txt"))
        else:
            pool = ThreadPoolExecutor(max(1, threads))
            try:
                for _ in (pool.map if threads > 1 else map)(perform, calls):
                    check_not_stopped()
            finally:
                pool.shutdown(cancel_futures=True)
        try:
            return list(self._transfers.map(lambda call: pickle.loads(storage.read_bytes(f"{call}.result")), calls))
        except FileNotFoundError:
            raise InputError(
                f"The workers left no result in {self.folder}. They must share it with this machine; a bucket does."
            ) from None

    def _upload(self, file: SourceFile) -> SourceFile:
        if storage.is_remote(file.path) or not os.access(file.path, os.R_OK):  # The worker reports an unreadable one.
            return file
        path = storage.join(self.folder, "source", hashlib.sha256(os.fsencode(file.path)).hexdigest())
        storage.copy_in(file.path, path)
        return file._replace(path=path)


def perform(call):  # type: ignore[no-untyped-def]  # Beam would turn annotations into coders.
    function, arguments = pickle.loads(storage.read_bytes(call))
    try:
        storage.write_bytes(f"{call}.result", pickle.dumps(function(*arguments)), durable=False)
    except InputError as error:  # Runners wrap exceptions beyond recognition, so the message travels in a file.
        failure = storage.join(call.rpartition("/")[0], "failure.txt")
        storage.write_bytes(failure, str(error).encode(errors="backslashreplace"), durable=False)
        raise
