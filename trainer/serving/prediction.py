"""What a worker does with a chunk of image files, and how the chunks' results are gathered."""

import collections
import csv
import functools
import io
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from configs.errors import InputError
from pipeline.console.command import log, printable
from pipeline.files import storage
from pipeline.formats import cells, recognition
from pipeline.machines.capacity import usable_cores
from pipeline.preparation import profiling
from pipeline.sources.items import SourceFile
from trainer.kernels.runtime import load_tensorflow
from trainer.serving import chunks, progress, tiles
from trainer.serving.chunks import Chunk, Done
from trainer.serving.inference import Fitted, Route
from trainer.serving.output_files import TABLE, UNREADABLE, files_for, staged

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

_loading = threading.Lock()
OVERLAY_SIDE = 1024
MOST_READERS = 8  # Each may hold a whole decoded image.
NAMED_FAILURES = 20


class Options(NamedTuple):
    output_dir: str
    full_resolution: bool
    batch_size: int
    max_megapixels: float
    min_score: float | None = None
    measure_every: int = 0  # For drift: one file in so many, or none.


def predict_chunk(key: str, chunk: Chunk, export_folder: str, export_digest: str, options: Options) -> None:
    """Spatial outputs are written under their inputs' names and at their sizes, and the rest as rows of a table."""
    with _loading:
        export = _export(export_folder, export_digest)
    route = Route(
        export, full_resolution=options.full_resolution, flag="--full_resolution", min_score=options.min_score
    )
    done, text = Done(count=len(chunk.files)), io.StringIO()
    csv.writer(text).writerows([("file", *route.task.columns)] * bool(route.task.columns))
    with staged(options.output_dir) as folder:
        for item, outputs in route.predict(_read_ahead(chunk.files, route, options, done), options.batch_size):
            for name, content in files_for(item, outputs, route, chunk):
                storage.write_bytes(storage.join(folder, name), content, durable=False)
                done.written[name] = len(content)
            presented = route.task.present(outputs)
            done.notes |= {own: done.notes.get(own, 0) + 1 for own in filter(None, [presented.warning])}
            for row in presented.rows:
                columns, values = zip(("file", cells.as_text(item.name)), *row, strict=True)
                csv.writer(text).writerows([values] if text.tell() else [columns, values])
    done.header, _, done.lines = text.getvalue().partition("\r\n")
    progress.write(options.output_dir, key, done)


@functools.lru_cache(maxsize=1)
def _export(folder: str, digest: str) -> "LoadedExport":
    """Once for each process. A cluster's worker outlives a job, and the folder may hold another model by the next."""
    load_tensorflow()
    from trainer.evaluating.loaded_export import loaded

    with loaded(folder) as export:
        return export


def gather(parts: Iterable[Done], output_dir: str) -> Done:
    """Writes the table, with one chunk in memory at a time. Returns the rest of what the chunks found."""
    whole, notes, has_files = Done(count=0), collections.Counter[str](), False

    def lines() -> Iterator[bytes]:
        nonlocal has_files
        for part in parts:
            if part.header and not whole.header:
                whole.header = part.header
                yield f"{part.header}\r\n".encode()
            if part.lines:
                yield part.lines.encode()
            whole.count += part.count
            whole.failures += part.failures
            whole.measured += part.measured[: 2 * profiling.SAMPLE - len(whole.measured)]
            notes.update(part.notes)
            has_files |= bool(part.written)

    _write_table(lines(), output_dir)
    for note, count in notes.items():
        log.warning("In %d of the files, %s.", count, note)
    place = storage.join(output_dir, TABLE) if whole.header and not has_files else output_dir
    log.info("Predicted %d of %d files: %s", whole.count - len(whole.failures), whole.count, printable(place))
    return whole


def report_failures(whole: Done, output_dir: str) -> None:
    path = storage.join(output_dir, UNREADABLE)
    if not whole.failures:
        storage.remove(path)
        return
    rows = (map(cells.as_text, failure) for failure in whole.failures)
    csv.writer(text := io.StringIO()).writerows([("file", "reason"), *rows])
    with staged(output_dir) as folder:
        storage.write_bytes(os.path.join(folder, UNREADABLE), text.getvalue().encode())
    listed = "".join(f"\n  {printable(': '.join(failure))}" for failure in whole.failures[:NAMED_FAILURES])
    raise InputError(f"{len(whole.failures)} files could not be used. Fix or remove them; {path} has all:{listed}")


def _write_table(lines: Iterator[bytes], output_dir: str) -> None:
    """Through a local file, so that a table for a bucket is not held in memory either."""
    if (first := next(lines, None)) is not None:
        with staged(output_dir) as folder:
            storage.write_parts(os.path.join(folder, TABLE), itertools.chain([first], lines), durable=False)


class _Read(NamedTuple):
    item: Fitted
    notes: Iterable[str]
    measured: list[dict[str, list[float]]]


def _read_ahead(files: list[SourceFile], route: Route, options: Options, done: Done) -> Iterator[Fitted]:
    """The next batch is fetched and decoded while the model works. An image at full resolution is read alone."""
    ahead = 0 if route.full_resolution else 1 if route.takes_whole else options.batch_size
    readers = MOST_READERS if storage.is_remote(files[0].path) else min(MOST_READERS, max(1, usable_cores() // 2))
    pending: collections.deque[Future[_Read]] = collections.deque()
    with ThreadPoolExecutor(readers) as pool:
        started = (pool.submit(_read, file, route, options) for file in files)
        for file in files:
            pending.extend(itertools.islice(started, 1 + ahead - len(pending)))
            try:
                item, notes, measured = pending.popleft().result()
            except (recognition.UnreadableImageError, recognition.TooLargeError, OSError) as error:
                done.failures.append((file.name, str(error)))
                done.may_change |= isinstance(error, OSError)
                continue
            done.notes |= {note: done.notes.get(note, 0) + 1 for note in notes}
            done.measured += measured
            yield item


def _read(file: SourceFile, route: Route, options: Options) -> _Read:
    schema, picture = route.schema, route.read(storage.read_bytes(file.path), file.name, options.max_megapixels)
    if route.full_resolution and (count := tiles.count(route.export, picture.pixels.shape)) > 1:
        log.info("%s is predicted in %d tiles.", printable(file.name), count)
    item = route.fit(
        file.name, picture.pixels, OVERLAY_SIDE * any(own.is_overlaid for own in route.task.outputs.values())
    )
    if not options.measure_every or chunks.lot(file.name) // chunks.CUT_CHANCE % options.measure_every:
        return _Read(item, picture.notes, [])
    seen = schema.images[schema.input_field].fit(item.pixels, schema)
    return _Read(item, picture.notes, [profiling.measure_input(seen, item.size, schema)])
