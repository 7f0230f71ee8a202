"""Arrays as TensorFlow Serving's REST bodies spell them, for an export's sample request and the preview server."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

MODEL_NAME = "default"


def to_rows(arrays: Mapping[str, np.ndarray]) -> list[Any]:
    return as_rows({name: to_json(name, value) for name, value in arrays.items()})


def as_rows(columns: Mapping[str, Any]) -> Any:
    """A lone tensor goes without its name."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def to_json(name: str, array: np.ndarray) -> Any:
    def text(cell: bytes) -> Any:
        return {"b64": base64.b64encode(cell).decode()} if name.endswith("_bytes") else cell.decode(errors="replace")

    array = np.asarray(array, object) if isinstance(array, bytes) else array
    return (np.asarray(np.frompyfunc(text, 1, 1)(array), object) if array.dtype == object else array).tolist()
