"""predictions.csv: a row a file, with the outputs that are not drawn."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.formats.cells import as_text, escaped
from trainer.serving.inference import chosen_names

TABLE = "predictions.csv"


def lines(
    rows: Iterable[tuple[str, Mapping[str, Any]]], kinds: Mapping[str, str], classes: Sequence[str]
) -> Iterator[bytes]:
    """The file, a line at a time, for each file's name and outputs."""
    class_columns = [f"p({escaped(name)})" for name in classes]
    for index, (name, outputs) in enumerate(rows):
        cells = [("file", as_text(name)), *_class_cells(outputs, class_columns), *_other_cells(outputs, kinds)]
        header = [] if index else [[column for column, _ in cells]]
        csv.writer(text := io.StringIO()).writerows([*header, [cell for _, cell in cells]])
        yield text.getvalue().encode()


def is_classification(outputs: Mapping[str, Any]) -> bool:
    """The export gives one of these two to a model with classes and probabilities."""
    return "class_name" in outputs or "class_names" in outputs


def is_said_by_classes(name: str, outputs: Mapping[str, Any], kinds: Mapping[str, str]) -> bool:
    """Whether a classifier's output tells nothing that its class names and probabilities don't."""
    names = ("class_name", "class_names", "classes", "label", "probabilities")
    return is_classification(outputs) and (name in names or kinds[name] == "labels")


def as_texts(value: Any, kind: str) -> Iterator[str]:
    """Each value of one input's output."""
    if kind == "text":
        return (cell.decode(errors="replace") for cell in np.array(value, object).flat)
    return map(str, np.ravel(value))


def _other_cells(outputs: Mapping[str, Any], kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for output, value in outputs.items():
        if not is_said_by_classes(output, outputs, kinds):
            for index, text in enumerate(as_texts(value, kinds[output])):
                cell = as_text(text) if kinds[output] == "text" else text
                yield as_text(f"{output}_{index}" if np.ndim(value) else output), cell


def _class_cells(outputs: Mapping[str, Any], class_columns: list[str]) -> list[tuple[str, str]]:
    if not is_classification(outputs):
        return []
    probabilities = outputs["probabilities"].tolist()
    if "class_name" in outputs:
        cells = [("class", as_text(outputs["class_name"].decode())), ("probability", f"{max(probabilities):.6f}")]
    else:
        cells = [("labels", escaped(json.dumps(chosen_names(outputs["class_names"]), ensure_ascii=False)))]
    return cells + list(zip(class_columns, map("{:.6f}".format, probabilities), strict=True))
