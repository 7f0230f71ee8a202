"""What a person sees of a dataset: a few lines, and a preview sheet."""

import itertools
import shlex
from typing import Any

from pipeline import tasks
from pipeline.console.command import log, printable
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import geometry, sheets
from pipeline.preparation import data_warnings
from pipeline.sources.source import Source

PREVIEW = "preview.png"
SHOWN = 5
LISTED_CLASSES = 20
COLUMNS = 8
ENCODED_PREVIEW_SIDE = 128  # At full size, the sheet would be a tenth of a small dataset of JPEGs.


def draw_preview(dataset: Dataset) -> bytes:
    schema, task = dataset.schema, tasks.find(dataset.schema)
    examples = list(itertools.islice(dataset.examples("train"), COLUMNS * (4 if len(schema.spatial) == 1 else 1)))
    side = ENCODED_PREVIEW_SIDE if schema.storage == "encoded" else max(schema.input.shape)
    rows, captions = [], []
    for line in (examples[first : first + COLUMNS] for first in range(0, len(examples), COLUMNS)):
        shown = [task.present_example(schema.to_row(example)) for example in line]
        rows += [[geometry.shrink(drawn[name], side) for drawn, _ in shown] for name in schema.spatial]
        captions += [[text or own["id"] for (_, text), own in zip(shown, line, strict=True)]] * len(schema.spatial)
    title = f"Training examples{' (synthetic)' if dataset.manifest['synthetic'] else ''}"
    labels = list(schema.spatial) if len(schema.spatial) > 1 else []
    return sheets.draw_sheet(rows, title=title, row_labels=labels, captions=captions)


def print_summary(dataset: Dataset, source: Source) -> None:
    manifest, schema = dataset.manifest, dataset.schema
    if manifest.get("reading"):
        log.info("Read as: %s", printable(manifest["reading"]))
    counts = ", ".join(f"{dataset.count(split):,} {split}" for split in dataset.splits)
    log.info("Dataset: %s%s; %s", "synthetic; " if manifest["synthetic"] else "", counts, schema.describe())
    if schema.classes:
        _print_classes(dataset)
    if manifest.get("columns"):
        log.info("  Columns kept with each example: %s", printable(", ".join(manifest["columns"])))
    if manifest.get("unlabelled", {}).get("files"):
        _print_unlabelled(manifest["unlabelled"], source)
    for warning in data_warnings.find(dataset):
        _warn(warning)
    if schema.holds_images:
        log.info("  Preview: %s", storage.join(dataset.folder, PREVIEW))


def _print_classes(dataset: Dataset) -> None:
    classes, statistics = dataset.schema.classes, dataset.manifest["statistics"]
    shares = statistics.get("pixel_shares", {}).get("train")
    names = [f"{name} ({shares[name]:.1%})" if shares else name for name in classes[:LISTED_CLASSES]]
    headline = ", with their shares of the training pixels" if shares else ""
    more = ", ..." if len(classes) > LISTED_CLASSES else ""
    log.info("  %d classes%s: %s%s", len(classes), headline, ", ".join(map(printable, names)), more)
    if ignored := statistics.get("ignored_share", {}).get("train"):
        log.info("  %.1f%% of the training pixels are ignored.", 100 * ignored)


def _print_unlabelled(unlabelled: dict[str, Any], source: Source) -> None:
    first, root = ("unpack them into FOLDER and ", "FOLDER") if source.is_single_file else ("", source.name)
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
