"""Image files through an export, read exactly as prepare reads them: for --mode=predict and `shardline predict`."""

import collections
import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, Protocol

from configs.errors import InputError
from configs.schema import Config
from pipeline.artifacts.saved_run import SavedRun, chosen_step
from pipeline.console.command import log, printable
from pipeline.files import storage
from pipeline.formats import cells, images, recognition
from pipeline.machines.capacity import usable_cores
from pipeline.preparation import profiling
from pipeline.sources.items import SourceFile
from trainer.serving import chunks, inference, input_files, table, tiles
from trainer.serving.chunks import Chunk, Done
from trainer.serving.inference import Fitted
from trainer.serving.output_files import UNREADABLE, FileWriter, check_overwrites, staged
from trainer.serving.table import TABLE

if TYPE_CHECKING:
    from trainer.evaluating.loaded_export import LoadedExport

OVERLAY_SIDE = 1024
MOST_READERS = 8  # Each may hold a whole decoded picture.
NAMED_FAILURES = 20


class PredictFlags(Protocol):
    """What prediction reads of a command's request."""

    @property
    def config(self) -> Config: ...
    @property
    def model_dir(self) -> str: ...
    @property
    def saved(self) -> SavedRun | None: ...
    @property
    def input(self) -> str | None: ...
    @property
    def output_dir(self) -> str | None: ...
    @property
    def full_resolution(self) -> bool: ...
    @property
    def evaluation_batch_size(self) -> int | None: ...


class Options(NamedTuple):
    output_dir: str
    full_resolution: bool
    batch_size: int
    max_megapixels: float
    measure_every: int = 0  # For drift: one file in so many, or none.


def find_inputs(request: PredictFlags) -> list[SourceFile]:
    assert request.input and request.output_dir and request.saved
    return input_files.in_place(request.input, request.output_dir, request.saved.schema)


def predict_files(export: "LoadedExport", files: list[SourceFile], request: PredictFlags) -> None:
    assert request.output_dir
    log.info("Predicting with %s (step %d).", export.folder, export.step)
    check_overwrites(request.output_dir, files, export.kinds(), export.schema)
    config = request.config
    if chosen_step(request.model_dir, config.export.checkpoint) != export.step:
        log.warning("The run has a later checkpoint than this export. --mode=export would export it.")
    batch_size = request.evaluation_batch_size or config.evaluate.batch_per_replica
    options = Options(request.output_dir, request.full_resolution, batch_size, config.limits.max_megapixels)
    parts = (predict_chunk(export, chunk, options) for chunk in chunks.split(files, export.schema.dtype))
    report_failures(gather(parts, request.output_dir), request.output_dir)


def predict_chunk(export: "LoadedExport", chunk: Chunk, options: Options) -> Done:
    """Pictures and masks are written under their inputs' names and at their sizes, and the rest as a CSV row each."""
    signature = inference.signature_for(export, full_resolution=options.full_resolution, flag="--full_resolution")
    kinds, done = export.kinds(signature), Done(count=len(chunk.files))
    inputs = _read_ahead(chunk.files, export, options, OVERLAY_SIDE if "mask" in kinds.values() else 0, done)
    predicted = inference.predictions(export, inputs, options.batch_size, signature)
    with staged(options.output_dir) as folder:
        writer = FileWriter(export, kinds, folder, chunk)
        rows = ((item.name, left) for item, outputs in predicted if (left := writer.write(item, outputs)))
        text = b"".join(table.lines(rows, kinds, export.schema.classes)).decode()
    done.header, _, done.lines = text.partition("\r\n")
    done.written = writer.written
    return done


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


def _read_ahead(
    files: list[SourceFile], export: "LoadedExport", options: Options, shown_side: int, done: Done
) -> Iterator[Fitted]:
    """The next batch is fetched and decoded while the model works. A picture at full resolution is read alone."""
    ahead = 0 if options.full_resolution else options.batch_size
    readers = MOST_READERS if storage.is_remote(files[0].path) else min(MOST_READERS, max(1, usable_cores() // 2))
    pending: collections.deque[Future[_Read]] = collections.deque()
    with ThreadPoolExecutor(readers) as pool:
        started = (pool.submit(_read, file, export, options, shown_side) for file in files)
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


def _read(file: SourceFile, export: "LoadedExport", options: Options, shown_side: int) -> _Read:
    schema, to_srgb = export.schema, export.config.data.converts_profiles
    content = storage.read_bytes(file.path)
    picture = images.read(content, name=file.name, max_megapixels=options.max_megapixels, apply_color_profile=to_srgb)
    if options.full_resolution and (count := tiles.count(export, picture.pixels.shape)) > 1:
        log.info("%s is drawn in %d tiles.", printable(file.name), count)
    item = inference.fitted(
        file.name, picture.pixels, export, resize=not options.full_resolution, shown_side=shown_side
    )
    if not options.measure_every or chunks.lot(file.name) // chunks.CUT_CHANCE % options.measure_every:
        return _Read(item, picture.notes, [])
    seen = images.fit(item.pixels, schema.shapes[schema.input_field], schema.interpolation, schema.fit)
    return _Read(item, picture.notes, [profiling.measure_input(seen, item.size, schema)])
