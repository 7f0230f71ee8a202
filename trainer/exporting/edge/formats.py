"""Adds the edge formats to an export's folder, and measures each against the SavedModel on real examples."""

import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import pretrained
from pipeline.console.command import log, show_metric
from pipeline.console.processes import failure_of
from pipeline.dataset import Dataset
from pipeline.files import storage
from trainer.evaluating import scoring
from trainer.evaluating.loaded_export import LoadedExport
from trainer.exporting.edge import litert
from trainer.exporting.edge.latency import median_milliseconds
from trainer.exporting.export_check import TOLERANCE, full_precision
from trainer.exporting.signatures import DRAWN
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel
from trainer.model import Arrays

CALIBRATION_EXAMPLES = 100
COMPARED_EXAMPLES = 4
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
    _print_table(rows, f"{dataset.evaluation_split} {built.ranking_metric}")
    return rows


class _Edge:
    """An export's edge/ folder, with a few real examples and the SavedModel's answers to them."""

    def __init__(self, export: LoadedExport, built: BuiltModel, dataset: Dataset) -> None:
        self._export, self._built, self._dataset = export, built, dataset
        self._folder, self._field = Path(export.folder, "edge"), built.schema.input_field
        self._stored = self._first(dataset.evaluation_split, COMPARED_EXAMPLES)
        self._inputs = self._floats(self._stored)
        with full_precision():
            self._expected = self._saved_models_answers()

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
        difference = max(self._checked("onnx", run(self._inputs[rows]), rows) for rows in batches_of_rows)
        milliseconds = median_milliseconds(lambda: run(self._inputs[:1]))
        return {"name": "onnx", "bytes": len(content), "milliseconds": milliseconds, "difference": difference}

    def add_int8(self, exact: float | None) -> list[Row]:
        """The most quantised file that keeps the ranking metric within the gate's tolerance, if any does."""
        built, backbone = self._built, pretrained.for_run(self._built.config)
        is_transformer = backbone is not None and backbone.family == "dinov2"  # int8 activations break those.
        samples = [] if is_transformer else [self._floats(self._first("train", CALIBRATION_EXAMPLES))]
        for calibration in (*samples, None):
            row = self.add_litert(INT8, INT8_FILE, litert.convert(built, calibration, quantized=True))
            if exact is not None and row["metric"] is not None:
                loss = (exact - row["metric"]) * (1 if built.model.higher_is_better else -1)
                if loss <= built.config.gate.margin * abs(exact):
                    return [row | {"quantized": "weights" if calibration is None else "weights and activations"}]
        (self._folder / INT8_FILE).unlink()
        figures = f"{built.ranking_metric} goes from {show_metric(exact)} to {show_metric(row['metric'])}"
        log.warning("%s is left out: with int8 weights, %s. Raise gate.tolerance to ship it.", INT8_FILE, figures)
        return []

    def add_litert(self, name: str, file_name: str, content: bytes) -> Row:
        storage.write_bytes(str(self._folder / file_name), content)
        run, built, dataset = litert.load(content), self._built, self._dataset

        def predict(stored: np.ndarray) -> Arrays:
            results = [run(example[None]) for example in self._floats(stored)]
            return {key: np.concatenate([result[key] for result in results]) for key in self._expected}

        difference = self._checked(name, predict(self._stored))
        return {
            "name": name,
            "bytes": len(content),
            "milliseconds": median_milliseconds(lambda: run(self._inputs[:1])),
            "difference": difference,
            "metric": scoring.score(built, dataset, dataset.evaluation_split, predict)[built.ranking_metric],
        }

    def add_tvm(self, litert_content: bytes) -> Row:
        milliseconds, outputs = _compile_with_tvm(
            litert_content, self._folder / "tvm", self._inputs, self._built.config.export.tvm_cpu
        )
        needs = json.loads((self._folder / "tvm/cpu.json").read_text())
        log.info("TVM's library needs %s, on a CPU of level %s; see edge/tvm/cpu.json.", needs["system"], needs["cpu"])
        size, difference = os.path.getsize(self._folder / "tvm/model.so"), self._checked("tvm", outputs)
        return {"name": "tvm", "bytes": size, "milliseconds": milliseconds, "difference": difference}

    def _saved_models_answers(self) -> Arrays:
        """As predict() gives them. Of what the SavedModel resizes on its way out, those of the model that it holds."""
        served, kinds, answers = self._export.serve(self._stored), self._export.kinds(), {}
        for name, own in self._built.model.predict(tf.constant(self._inputs)).items():
            is_picture = kinds[name] == "picture"
            if served[name].shape != own.shape:
                answers[name] = own.numpy().clip(0, 1) if is_picture else own.numpy()
            else:
                answers[name] = served[name] / np.float32(self._built.schema.white) if is_picture else served[name]
        return answers

    def _checked(self, name: str, outputs: Arrays, rows: np.ndarray | slice = slice(None)) -> float:
        """The largest difference from the SavedModel. int8 is judged by its metric alone."""
        kinds, differences = self._export.kinds(), []
        for key, expected in self._expected.items():
            differences.append(difference := _difference(outputs.get(key), expected[rows], kinds[key]))
            # The SavedModel rounds pictures to whole pixels, and rounding can tip a mask's pixel between two classes.
            tolerance = TOLERANCE + (1 / self._built.schema.white if kinds[key] in DRAWN else 0)
            if name != INT8 and not difference <= tolerance:
                raise InputError(
                    f"Nothing was exported, because {name} differs from the SavedModel by {difference:.3g} in {key}. "
                    "Leave it out of --formats."
                )
        return max(differences)

    def _first(self, split: str, count: int) -> np.ndarray:
        return next(batches.in_batches(self._dataset, split, count))[self._field]

    def _floats(self, stored: np.ndarray) -> np.ndarray:
        return batches.to_floats({self._field: stored}, self._built.schema)[self._field].numpy()


def _difference(found: np.ndarray | None, expected: np.ndarray, kind: str) -> float:
    """Absolute for values up to 1, such as pixels, and relative above. For masks, the share of pixels that differ."""
    if found is None or found.shape != expected.shape:
        return math.inf
    if kind == "text":
        return float(np.mean([tf.compat.as_bytes(cell) for cell in found.flat] != expected.ravel()))
    if kind == "mask":
        return float(np.mean(found != expected))
    found = found.clip(0, 1) if kind == "picture" else found.astype(np.float64)
    return float((np.abs(found - expected) / np.maximum(1, np.abs(expected))).max())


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
