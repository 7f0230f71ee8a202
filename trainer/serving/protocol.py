"""TensorFlow Serving's REST bodies for :predict, to and from NumPy arrays."""

import base64
import contextlib
import itertools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from trainer.exporting.rest import as_rows, to_json
from trainer.serving.inference import DEFAULT_SIGNATURE
from trainer.serving.limits import RequestError, check_json

VALUES_AT_A_TIME = 2**16


class Spec(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


class Call(NamedTuple):
    signature: str
    arguments: dict[str, np.ndarray]
    is_rows: bool


def parse(body: bytes, signatures: Mapping[str, Mapping[str, Spec]]) -> Call:
    check_json(body)
    try:
        document = json.loads(body)
    except UnicodeError:
        raise RequestError(
            "The body is neither JSON nor an image. Send a file with curl -F image=@photo.jpg."
        ) from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not JSON: {error}.") from None
    if not isinstance(document, dict) or ("instances" in document) == ("inputs" in document):
        raise RequestError('The body must be an object with either "instances" or "inputs".')
    signature = document.get("signature_name") or DEFAULT_SIGNATURE
    if not isinstance(signature, str) or signature not in signatures:
        raise RequestError(f"There is no such signature_name. Choose from: {', '.join(sorted(signatures))}.")
    specs, is_rows = signatures[signature], "instances" in document
    columns = _from_rows(document["instances"], specs) if is_rows else _named(document["inputs"], specs)
    return Call(signature, {name: _to_array(name, columns[name], spec) for name, spec in specs.items()}, is_rows)


def response_text(outputs: Mapping[str, np.ndarray], *, is_rows: bool) -> str:
    """Numbers become Python's lists a few rows at a time, since those take up to 50 times an array's memory."""
    columns = {
        n: value if np.asarray(value).dtype.kind in "biuf" else to_json(n, value) for n, value in outputs.items()
    }
    lone_or_all = columns if len(columns) > 1 else next(iter(columns.values()))
    document = {"predictions": as_rows(columns)} if is_rows else {"outputs": lone_or_all}
    return json.dumps(document, default=_opened)


def _opened(array: np.ndarray) -> Any:
    return list(array) if array.size > VALUES_AT_A_TIME and array.size > 16 * len(array) else array.tolist()


def _from_rows(rows: Any, specs: Mapping[str, Spec]) -> dict[str, list[Any]]:
    if not isinstance(rows, list):
        raise RequestError('"instances" must be a list, with one item for each example.')
    if len(specs) == 1 and dict not in set(map(type, rows)):
        return dict.fromkeys(specs, rows)
    return {name: [_named(row, specs)[name] for row in rows] for name in specs}


def _named(value: Any, specs: Mapping[str, Spec]) -> dict[str, Any]:
    if len(specs) == 1 and (not isinstance(value, dict) or value.keys() == {"b64"}):
        return dict.fromkeys(specs, value)
    if not isinstance(value, dict) or value.keys() != specs.keys():
        raise RequestError(f"This signature takes exactly these inputs: {', '.join(specs)}.")
    return value


def _to_array(name: str, value: Any, spec: Spec) -> np.ndarray:
    cells, shape = _flattened(name, value, spec)
    if spec.dtype == object:
        return np.fromiter((_to_bytes(name, cell) for cell in cells), object, len(cells)).reshape(shape)
    is_whole, types = spec.dtype.kind in "iu", set(map(type, cells))
    limits: Any = np.iinfo(spec.dtype) if is_whole else np.finfo(spec.dtype)
    low, high = (int(limits.min), int(limits.max)) if is_whole else (float(limits.min), float(limits.max))
    if types <= ({int} if is_whole else {int, float}) and low <= min(cells) and max(cells) <= high:
        with np.errstate(over="ignore"), contextlib.suppress(OverflowError):  # NaN hides these from min and max.
            array = np.fromiter(cells, spec.dtype, len(cells)).reshape(shape)
            if np.isfinite(array).all():
                return array
    hint = f" For floats in 0-1, multiply by {high} and round." if is_whole and float in types else ""
    raise RequestError(f"{name} must hold {'whole ' if is_whole else ''}numbers from {low:g} to {high:g}.{hint}")


def _flattened(name: str, value: Any, spec: Spec) -> tuple[list[Any], list[int]]:
    """The cells and their shape. NumPy would find both, but takes 40 bytes for each list to do it."""
    wanted = f"[{', '.join('any' if side is None else str(side) for side in spec.shape)}]"
    cells = [value]
    shape: list[int] = []
    while list in (types := set(map(type, cells))) and len(shape) <= len(spec.shape):
        if len(types) > 1 or len(set(map(len, cells))) > 1:
            raise RequestError(f"The lists in {name} are of unequal lengths. It must have the shape {wanted}.")
        shape.append(len(cells[0]))
        cells = cells[0] if len(cells) == 1 else list(itertools.chain.from_iterable(cells))
    fits = len(shape) == len(spec.shape) and all(s in (None, n) for s, n in zip(spec.shape, shape, strict=True))
    if not fits or not cells:
        raise RequestError(f"{name} has the shape {shape}, but must have {wanted}, with no empty side.")
    return cells, shape


def _to_bytes(name: str, cell: Any) -> bytes:
    try:
        return cell.encode() if isinstance(cell, str) else base64.b64decode(cell["b64"], validate=True)
    except (ValueError, TypeError, KeyError):
        raise RequestError(f'Each item of {name} must be {{"b64": "..."}}, in valid base64.') from None
