"""What a person sees of a dataset: a few lines, and a preview sheet."""

import itertools
import posixpath
import shlex
from typing import Any

from pipeline import tasks
from pipeline.console.command import log, printable
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import geometry, sheets
from pipeline.preparation import data_warnings
from pipeline.sources import index
from pipeline.sources.source import Source
from pipeline.tasks.base import Task

PREVIEW, SIBLINGS = "preview.png", "siblings.png"
SHOWN = 5
LISTED_CLASSES = 20
COLUMNS = 8
SIBLING_SIDE = 128


def draw(dataset: Dataset) -> None:
    storage.write_bytes(storage.join(dataset.folder, PREVIEW), _draw_preview(dataset))
    storage.remove(path := storage.join(dataset.folder, SIBLINGS))
    if sheet := _draw_siblings(dataset):
        storage.write_bytes(path, sheet)


def _draw_siblings(dataset: Dataset) -> bytes | None:
    """A row for each of the largest groups, of its training images."""
    largest = dataset.manifest.get("siblings", {}).get("largest", ())
    row_of = {name: row for row, name in enumerate(dataset.file_names("train") if largest else ())}
    shown = [(own["images"], names) for own in largest if (names := [n for n in own["files"] if n in row_of])]
    if not shown:
        return None
    examples = dataset.fetch("train", (row_of[name] for _, names in shown for name in names))
    field, own = next(reversed(dataset.schema.images.items()))
    drawn = {row: geometry.shrink(own.draw(e[field], dataset.schema), SIBLING_SIDE) for row, e in examples.items()}
    return sheets.draw_sheet(
        [[drawn[row_of[name]] for name in names] for _, names in shown],
        title="The largest groups of siblings",
        row_labels=[f"{count:,} images" for count, _ in shown],
        captions=[[posixpath.basename(name) for name in names] for _, names in shown],
    )


def _draw_preview(dataset: Dataset) -> bytes:
    schema, task = dataset.schema, tasks.find(dataset.schema)
    count = max(COLUMNS, 4 * COLUMNS * Task.preview_side // task.preview_side // max(1, schema.input.nbytes // 2**22))
    examples = list(itertools.islice(dataset.examples("train"), count))
    names = list(task.present_example(schema.to_row(examples[0]))[0])
    examples = examples[: COLUMNS if names[1:] else None]
    side = task.preview_side if schema.storage == "encoded" else max(schema.input.shape)
    rows, captions = [], []
    for line in (examples[first : first + COLUMNS] for first in range(0, len(examples), COLUMNS)):
        shown = [task.present_example(schema.to_row(example)) for example in line]
        rows += [[geometry.shrink(drawn[name], side) for drawn, _ in shown] for name in names]
        captions += [[text or own["id"] for (_, text), own in zip(shown, line, strict=True)]] * len(names)
    title = f"Training examples{' (synthetic)' if dataset.manifest['synthetic'] else ''}"
    return sheets.draw_sheet(rows, title=title, row_labels=names if names[1:] else [], captions=captions)


def print_summary(dataset: Dataset, source: Source) -> None:
    manifest, schema = dataset.manifest, dataset.schema
    if manifest.get("reading"):
        log.info("Read as: %s", printable(manifest["reading"]))
    counts = ", ".join(f"{dataset.count(split):,} {split}" for split in dataset.splits)
    log.info("Dataset: %s%s; %s", "synthetic; " if manifest["synthetic"] else "", counts, schema.describe())
    if schema.classes:
        _print_classes(dataset)
    if found := manifest.get("corrections"):
        counts = dataset.corrections() or "the source says the same"
        log.info("  Corrections applied: %s (%s).", f"{found['applied']:,}", counts)
    if text := data_warnings.of_siblings(dataset):
        log.info("  %s", text)
    if manifest.get("cross_validated"):
        log.info("  No val is split from train: the model is scored by cross-validation, and learns from all of train.")
    if manifest.get("columns"):
        log.info("  Columns kept with each example: %s", printable(", ".join(manifest["columns"])))
    if manifest.get("unlabelled", {}).get("files"):
        _print_unlabelled(manifest["unlabelled"], source)
    for warning in data_warnings.find(dataset):
        _warn(warning)
    if schema.holds_images:
        log.info("  Preview: %s", storage.join(dataset.folder, PREVIEW))
        log.info("  Index: %s", storage.join(dataset.folder, index.NAME))


def _print_classes(dataset: Dataset) -> None:
    classes, statistics = dataset.schema.classes, dataset.manifest["statistics"]
    shares = statistics.get("pixel_shares", {}).get("train")
    boxes = statistics.get("box_counts", {}).get("train")
    figures = {name: f" ({own:.1%})" if shares else f" ({own:,})" for name, own in (shares or boxes or {}).items()}
    names = [name + figures.get(name, "") for name in classes[:LISTED_CLASSES]]
    headline = ", with their shares of the training pixels" if shares else ", with their training boxes" * bool(boxes)
    more = ", ..." if len(classes) > LISTED_CLASSES else ""
    log.info("  %d classes%s: %s%s", len(classes), headline, ", ".join(map(printable, names)), more)
    if ignored := statistics.get("ignored_share", {}).get("train"):
        log.info("  %.1f%% of the training pixels are ignored.", 100 * ignored)


def _print_unlabelled(unlabelled: dict[str, Any], source: Source) -> None:
    first, root = ("unpack them into FOLDER and ", "FOLDER") if source.is_single_file else ("", source.name)
    root = source.index.folder if source.index else root
    log.info(
        "  To predict the %s unlabelled files after training, %srun: "
        "shardline train --mode=predict --model_dir=MODEL_DIR --input=%s --output_dir=predictions",
        f"{unlabelled['files']:,}",
        first,
        printable(shlex.quote(storage.join(root, unlabelled["folder"]).rstrip("/"))),
    )


def _warn(warning: data_warnings.DataWarning) -> None:
    shown = "".join(f"\n  {printable(line)}" for line in warning.lines[:SHOWN])
    where = f" (see `{warning.key}` in the manifest):" if warning.lines else ""
    log.warning("%s%s%s", printable(warning.text), where, shown)
