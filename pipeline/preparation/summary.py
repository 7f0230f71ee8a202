"""What a person sees of a dataset: a few lines, and a preview sheet."""

import itertools
import shlex
from typing import Any

import numpy as np

from pipeline.console.command import log, printable
from pipeline.dataset import Dataset, Schema
from pipeline.files import storage
from pipeline.formats import images, masks, sheets
from pipeline.preparation import cautions
from pipeline.sources.source import Source

PREVIEW = "preview.png"
SHOWN = 5
LISTED_CLASSES = 20
COLUMNS = 8
ENCODED_PREVIEW_SIDE = 128  # At full size, the sheet would be a tenth of a small dataset of JPEGs.


def draw_preview(dataset: Dataset) -> bytes:
    schema = dataset.schema
    is_labelled = len(schema.shapes) == 1
    examples = list(itertools.islice(dataset.examples("train"), COLUMNS * (4 if is_labelled else 1)))
    title = f"Training examples{' (synthetic)' if dataset.manifest['synthetic'] else ''}"
    if not is_labelled:
        rows = [[_cell(example, name, schema) for example in examples] for name in schema.shapes]
        captions = [[example["id"] for example in examples]] * len(rows)
        return sheets.draw_sheet(rows, title=title, row_labels=list(schema.shapes), captions=captions)
    lines = [examples[first : first + COLUMNS] for first in range(0, len(examples), COLUMNS)]
    return sheets.draw_sheet(
        [[_cell(example, schema.input_field, schema) for example in line] for line in lines],
        title=title,
        captions=[
            [name_labels(e["labels"] if "labels" in e else [e["label"]], schema) for e in line] for line in lines
        ],
    )


def name_labels(labels: list[int], schema: Schema) -> str:
    return ", ".join(schema.classes[label] for label in labels) or "(no label)"


def paint_mask(numbers: np.ndarray, schema: Schema) -> np.ndarray:
    return np.asarray(masks.palette(schema.colours)[numbers[..., 0]])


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
    for caution in cautions.find(dataset):
        _warn(caution)
    if schema.holds_images:
        log.info("  Preview: %s", storage.join(dataset.folder, PREVIEW))


def _cell(example: dict[str, Any], name: str, schema: Schema) -> np.ndarray:
    is_mask = schema.kinds[name] == "mask"
    pixels = paint_mask(example[name], schema) if is_mask else example[name]
    height, width, channels = pixels.shape
    if schema.storage == "raw" or height <= ENCODED_PREVIEW_SIDE:
        return pixels
    shape = ENCODED_PREVIEW_SIDE, max(1, width * ENCODED_PREVIEW_SIDE // height), channels
    return images.fit(pixels, shape, "nearest" if is_mask else "bilinear")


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


def _warn(caution: cautions.Caution) -> None:
    shown = "".join(f"\n  {printable(line)}" for line in caution.lines[:SHOWN])
    where = f" (see `{caution.key}` in the manifest):" if caution.lines else ""
    log.warning("%s%s%s", printable(caution.text), where, shown)
