"""Adds the edge formats to an export's folder, and measures each against the SavedModel on real examples."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from configs.errors import InputError
from pipeline.artifacts import metric_text, pretrained
from pipeline.console.command import log
from pipeline.console.processes import failure_of
from pipeline.dataset import Dataset
from pipeline.files import content_cache, storage
from trainer.evaluating import predictions
from trainer.evaluating.loaded_export import LoadedExport
from trainer.evaluating.scores import tally
from trainer.exporting.edge import litert
from trainer.exporting.edge.latency import median_milliseconds
from trainer.exporting.export_check import difference
from trainer.inputs import batches
from trainer.kernels.runtime import full_precision
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

CALIBRATION_EXAMPLES = 100
COMPARED_EXAMPLES = 4
MOST_TRAINING_EXAMPLES = 200  # They stand in for val under cross-validation.
INT8, INT8_FILE = "tflite int8", "model_int8.tflite"
ONNX_BATCHES = (1, 3)  # Beside all the compared examples at once, since a graph can be right at one size only.

Row = dict[str, Any]


def add_formats(export: LoadedExport, built: BuiltModel, dataset: Dataset) -> list[Row]:
    """Writes under the export's edge/ folder, and returns a row of measurements for each format."""
    formats, edge = built.config.export.formats, _Edge(export, built, dataset)
    rows = [edge.saved_model_row()]
    if "onnx" in formats:
        rows.append(edge.add_onnx())
    plain = litert.convert(built) if {"tflite", "tvm"} & set(formats) else b""
    if "tflite" in formats:
        rows.append(exact := edge.add_litert("tflite", "model.tflite", plain))
        rows += edge.add_int8(exact["metric"])
    if "tvm" in formats:
        rows.append(edge.add_tvm(plain))
    _print_table(rows, f"{dataset.stored_as(dataset.evaluation_split)[0]} {built.ranking_metric}")
    return rows


class _Edge:
    """An export's edge/ folder, with a few real examples and the SavedModel's answers to them."""

    def __init__(self, export: LoadedExport, built: BuiltModel, dataset: Dataset) -> None:
        self._export, self._built, self._dataset = export, built, dataset
        self._folder, self._field = Path(export.folder, "edge"), built.schema.input_field
        self._stored = self._first(dataset.evaluation_split, COMPARED_EXAMPLES)
        self._inputs = self._floats(self._stored)
        with full_precision():
            served, own = export.serve(self._stored), built.predict_stored(self._stored)
        # Where the SavedModel resizes an output on its way out, the model that it holds stands in.
        self._expected = {name: served[name] if served[name].shape == own[name].shape else own[name] for name in own}

    def saved_model_row(self) -> Row:
        size = sum(entry.size for entry in storage.list_files(self._export.folder))
        milliseconds = median_milliseconds(lambda: self._export.serve(self._stored[:1]))
        return {"name": "saved_model", "bytes": size, "milliseconds": milliseconds, "difference": 0.0}

    def add_onnx(self) -> Row:
        from trainer.exporting.edge import onnx_file

        content = onnx_file.convert(self._built)
        storage.write_bytes(str(self._folder / "model.onnx"), content)
        run, count = onnx_file.load(content), len(self._inputs)
        batches_of_rows = (np.arange(size) % count for size in sorted({*ONNX_BATCHES, count}))
        gap = max(self._checked("onnx", run(self._inputs[rows]), rows) for rows in batches_of_rows)
        milliseconds = median_milliseconds(lambda: run(self._inputs[:1]))
        return {"name": "onnx", "bytes": len(content), "milliseconds": milliseconds, "difference": gap}

    def add_int8(self, exact: float | None) -> list[Row]:
        """The most quantised file that keeps the ranking metric within the gate's tolerance, if any does."""
        built, backbone = self._built, pretrained.for_run(self._built.config)
        # int8 activations break transformers, and are too coarse for the corners of boxes.
        needs_floats = "boxes" in self._expected or (backbone is not None and backbone.family == "dinov2")
        samples = [] if needs_floats else [self._floats(self._first("train", CALIBRATION_EXAMPLES))]
        for calibration in (*samples, None):
            row = self.add_litert(INT8, INT8_FILE, litert.convert(built, calibration, quantized=True))
            if exact is not None and row["metric"] is not None:
                loss = (exact - row["metric"]) * (1 if built.model.higher_is_better else -1)
                if loss <= built.config.gate.margin * abs(exact):
                    return [row | {"quantized": "weights" if calibration is None else "weights and activations"}]
        (self._folder / INT8_FILE).unlink()
        figures = f"{built.ranking_metric} goes from {' to '.join(map(metric_text.show_fully, (exact, row['metric'])))}"
        log.warning("%s is left out: with int8 weights, %s. Raise gate.tolerance to ship it.", INT8_FILE, figures)
        return []

    def add_litert(self, name: str, file_name: str, content: bytes) -> Row:
        storage.write_bytes(str(self._folder / file_name), content)
        run, built, dataset = litert.load(content), self._built, self._dataset

        def predict(stored: np.ndarray) -> Arrays:
            results = [run(example[None]) for example in self._floats(stored)]
            return {key: np.concatenate([result[key] for result in results]) for key in self._expected}

        def count(split: str) -> int:
            total = dataset.count(split)
            return min(total, MOST_TRAINING_EXAMPLES) if dataset.is_cross_validated else total

        def read(split: str) -> Iterator[Arrays]:
            size = built.config.evaluate.batch_per_replica
            for stored in batches.decoded(dataset.payloads(split), count(split), dataset.schema, size):
                yield predictions.with_metrics(built, stored, predict(stored[self._field]))

        gap, split = self._checked(name, predict(self._stored)), dataset.evaluation_split
        return {
            "name": name,
            "bytes": len(content),
            "milliseconds": median_milliseconds(lambda: run(self._inputs[:1])),
            "difference": gap,
            "metric": tally(built, read, split, count(split))[0].metrics[built.ranking_metric],
        }

    def add_tvm(self, litert_content: bytes) -> Row:
        milliseconds, outputs = _compile_with_tvm(
            litert_content, self._folder / "tvm", self._inputs, self._built.config.export.tvm_cpu
        )
        needs = json.loads((self._folder / "tvm/cpu.json").read_text())
        log.info("TVM's library needs %s, on a CPU of level %s; see edge/tvm/cpu.json.", needs["system"], needs["cpu"])
        size, gap = os.path.getsize(self._folder / "tvm/model.so"), self._checked("tvm", outputs)
        return {"name": "tvm", "bytes": size, "milliseconds": milliseconds, "difference": gap}

    def _checked(self, name: str, outputs: Arrays, rows: np.ndarray | slice = slice(None)) -> float:
        """The largest difference from the SavedModel. int8 is judged by its metric alone."""
        gaps, outputs = [], self._built.task.aligned(outputs, content_cache.take(self._expected, rows))
        for key, field in self._built.task.outputs.items():
            gaps.append(gap := difference(field, outputs.get(key), self._expected[key][rows]))
            if name != INT8 and not gap <= field.tolerance:
                raise InputError(
                    f"Nothing was exported, because {name} differs from the SavedModel by {gap:.3g} in {key}. "
                    "Leave it out of --formats."
                )
        return max(gaps)

    def _first(self, split: str, count: int) -> np.ndarray:
        return next(batches.in_batches(self._dataset, split, count))[self._field]

    def _floats(self, stored: np.ndarray) -> np.ndarray:
        return batches.as_shares(stored, self._built.schema.input).numpy()


def _compile_with_tvm(content: bytes, folder: Path, inputs: np.ndarray, cpu: str) -> tuple[float, Arrays]:
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        model, given, results = (Path(scratch, name) for name in ("model.tflite", "inputs.npy", "results.npz"))
        model.write_bytes(content)
        np.save(given, inputs)
        if cause := failure_of(["-m", "trainer.exporting.edge.tvm_compiler", model, folder, given, results, cpu]):
            raise InputError(
                f"TVM cannot compile this model: {cause}. Leave tvm out of --formats; --verbose says more."
            )
        arrays = dict(np.load(results))
    return float(arrays.pop("milliseconds")), {name.removeprefix("output/"): value for name, value in arrays.items()}


def _print_table(rows: list[Row], metric: str) -> None:
    layout = "%-12s %10s %13s %19s %14s"
    log.info(layout, "format", "size (kB)", "latency (ms)", "largest difference", metric)
    for row in rows:
        figures = (
            "" if row.get(key) is None else f"{row[key]:.4g}" for key in ("milliseconds", "difference", "metric")
        )
        log.info(layout, row["name"], f"{row['bytes'] / 1000:,.0f}", *figures)
