"""The few examples that are worth looking at, with their pictures, for a report that cannot run the model."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from PIL import Image

from pipeline.artifacts.evaluations import Exhibit, Gallery, Picture
from pipeline.dataset import Dataset
from pipeline.formats import images, masks
from trainer.evaluating import answers, descriptions
from trainer.evaluating.scores import Scores
from trainer.inputs import batches
from trainer.learning.built_model import BuiltModel

EXHIBITS = 12
LARGEST_SIDE = 256
LARGEST_LOSSLESS_SIDE = 96  # A smaller picture is shown enlarged, where JPEG's blocks would show.

Role = Literal["input", "prediction", "truth"]


def worst_examples(
    built: BuiltModel, fed: Dataset, dataset: Dataset, split: str, scores: Scores, metric: str | None, sign: int
) -> Gallery:
    """A classifier's surest mistakes, or the worst examples by `metric`. `sign` is 1 if higher is better."""
    wrong = answers.mistakes(scores.answers)
    if wrong:
        (order, values), metric = wrong, "confidence"
    elif metric is None:
        return Gallery(total=0, exhibits=[])
    else:
        values = scores.example_values()[metric]
        order = np.argsort(sign * values, kind="stable")
    rows = order[:EXHIBITS].tolist()
    examples, exhibits = descriptions.fetch(dataset, split, rows), []
    drawn = iter(()) if scores.answers else _predicted(built, fed, split, rows)
    for row in rows:
        example, value = examples[row], float(values[row])
        cells = answers.cells(scores.answers, row, dataset.schema.classes)
        texts: dict[str, Any] = {name: _as_text(cells[name]) for name in ("truth", "prediction") if name in cells}
        pictures = stored_pictures(example, dataset)
        pictures[1:1] = next(drawn, [])
        shown = value if math.isfinite(value) else None
        exhibits.append(Exhibit(id=example["id"], split=split, measure=metric, value=shown, pictures=pictures, **texts))
    return Gallery(total=len(order), exhibits=exhibits)


def stored_pictures(example: dict[str, Any], dataset: Dataset) -> list[Picture]:
    """The input, and then the truth if that is drawn."""
    schema = dataset.schema
    return [
        _picture("input" if name == schema.input_field else "truth", kind, example[name])
        for name, kind in schema.kinds.items()
        if kind in ("picture", "mask")
    ]


def _predicted(built: BuiltModel, fed: Dataset, split: str, rows: list[int]) -> Iterator[list[Picture]]:
    """For each row, the first thing that the model draws, if it draws anything."""
    field, size = built.schema.input_field, built.config.evaluate.batch_per_replica
    examples = descriptions.fetch(fed, split, rows)
    for first in range(0, len(rows), size):
        inputs = np.stack([examples[row][field] for row in rows[first : first + size]])
        outputs = built.model.predict(batches.to_floats({field: inputs}, built.schema)[field])
        kinds = {name: built.kind_of(name, value) for name, value in outputs.items() if value.shape[-1] in (1, 3)}
        drawn = [(kind, outputs[name].numpy()) for name, kind in kinds.items() if kind in ("picture", "mask")]
        for place in range(len(inputs)):
            yield [_picture("prediction", kind, np.nan_to_num(pixels[place])) for kind, pixels in drawn[:1]]


def _picture(role: Role, kind: str, pixels: np.ndarray) -> Picture:
    scale = min(1, LARGEST_SIDE / max(pixels.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in pixels.shape[:2])
    if kind == "mask":
        content = masks.encode(masks.fit(pixels[..., 0], (height, width)))
        return Picture(role=role, kind="mask", media_type="image/png", encoded=base64.b64encode(content).decode())
    is_small, file = max(height, width) <= LARGEST_LOSSLESS_SIDE, io.BytesIO()
    shrunk = images.to_pillow(pixels).resize((width, height), Image.Resampling.BILINEAR)
    shrunk.save(file, "PNG" if is_small else "JPEG", quality=85)
    encoded = base64.b64encode(file.getvalue()).decode()
    return Picture(role=role, kind="picture", media_type="image/png" if is_small else "image/jpeg", encoded=encoded)


def _as_text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else f"{cell:.4g}"
