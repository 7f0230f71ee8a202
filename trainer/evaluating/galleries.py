"""The few examples that are worth looking at, with their images, for a report that cannot run the model."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.artifacts import evaluations
from pipeline.artifacts.evaluations import Exhibit, Gallery, Picture
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.fields import Conventions, Spatial, spatial
from pipeline.files import content_cache, storage
from pipeline.formats import geometry, images
from pipeline.tasks.base import Arrays, Task
from trainer.evaluating import descriptions
from trainer.evaluating.scores import Scores
from trainer.learning.built_model import BuiltModel

EXHIBITS = 12
LARGEST_SIDE = 256
LARGEST_LOSSLESS_SIDE = 96  # A smaller image is shown enlarged, where JPEG's blocks would show.


def worst_examples(
    built: BuiltModel, fed: Dataset, dataset: Dataset, split: str, scores: Scores, metric: str | None, sign: int
) -> Gallery:
    """The most confident mistakes, or else the worst examples by `metric`. `sign` is 1 if higher is better."""
    if mistakes := built.task.mistakes(scores.kept):
        (is_wrong, values), metric, sign = mistakes, "confidence", -1
    elif metric is None:
        return Gallery(total=0, exhibits=[])
    else:
        is_wrong, values = np.ones(scores.count, bool), scores.example_values()[metric]
    order = np.argsort(sign * values, kind="stable")
    rows, exhibits = order[is_wrong[order]][:EXHIBITS].tolist(), []
    examples = dataset.fetch(split, rows)
    for row, predicted in zip(rows, _predicted(built, fed, split, rows), strict=True):
        cells = built.task.cells(scores.kept, row)
        texts: dict[str, Any] = {name: _as_text(cells[name]) for name in ("truth", "prediction") if name in cells}
        pictures, value = _stored(examples[row], dataset), float(values[row]) if math.isfinite(values[row]) else None
        pictures[1:1] = predicted
        exhibits.append(
            Exhibit(id=examples[row]["id"], split=split, measure=metric, value=value, pictures=pictures, **texts)
        )
    return Gallery(total=int(is_wrong.sum()), exhibits=exhibits)


def write_suspects(task: Task, kept: Mapping[str, Arrays], dataset: Dataset, model_dir: str) -> None:
    """suspects.csv, from what the task kept of each split's held-out predictions."""
    described = {split: descriptions.read(dataset, split) for split in kept}
    places = [(split, row) for split, own in described.items() for row in range(len(own.ids))]
    groups: list[int] = []
    for own in described.values():
        groups += (len(groups) + own.things).tolist()
    found = sorted(task.suspects(content_cache.join([*kept.values()]), np.array(groups)), key=lambda own: -own.score)
    shown = [*{groups[own.row]: own for own in reversed(found)}.values()]  # One of each group.
    shown, exhibits = sorted(shown, key=lambda own: -own.score)[:EXHIBITS], []
    examples = {s: dataset.fetch(s, (places[own.row][1] for own in shown if places[own.row][0] == s)) for s in kept}
    for score, place, label, suggested in shown:
        split, row = places[place]
        told: dict[str, Any] = {
            "truth": label,
            "prediction": suggested,
            "pictures": _stored(examples[split][row], dataset),
        }
        exhibits.append(Exhibit(id=described[split].ids[row], split=split, measure="score", value=score, **told))

    def cells(split: str, row: int) -> dict[str, str]:
        return {"split": split, "id": described[split].ids[row], "file": described[split].files[row]}

    rows = (own._asdict() | cells(*places[own.row]) for own in found)
    evaluations.write_suspects(model_dir, rows, Gallery(total=len(found), exhibits=exhibits))
    counts = (f"{count:,}" for count in (len(found), len(places)))
    log.info("Suspect labels: %s of %s, in %s", *counts, storage.join(model_dir, evaluations.SUSPECTS))


def _stored(example: dict[str, Any], dataset: Dataset) -> list[Picture]:
    roles = {dataset.schema.input_field: "input"}
    return [_picture(roles.get(name, "truth"), field, example[name]) for name, field in dataset.schema.spatial.items()]


def _predicted(built: BuiltModel, fed: Dataset, split: str, rows: list[int]) -> Iterator[list[Picture]]:
    """For each row, the model's first output that can be drawn, if it has one."""
    drawn = [(name, own) for name, own in spatial(built.task.outputs).items() if own.shape[-1] in (1, 3)][:1]
    examples = fed.fetch(split, rows if drawn else ())
    for row in rows:
        outputs = built.predict_stored(examples[row][fed.schema.input_field][None]) if drawn else {}
        yield [_picture("prediction", field, outputs[name][0]) for name, field in drawn]


def _picture(role: Any, field: Spatial, value: np.ndarray) -> Picture:
    pixels = value.astype(np.uint8) if field.is_categorical else field.draw(value, Conventions())
    pixels = geometry.shrink(pixels, LARGEST_SIDE, "nearest" if field.is_categorical else "bilinear")
    image_format = "png" if field.is_categorical or max(pixels.shape[:2]) <= LARGEST_LOSSLESS_SIDE else "jpeg"
    images.to_pillow(pixels).save(file := io.BytesIO(), image_format, quality=85)
    encoded = base64.b64encode(file.getvalue()).decode()
    return Picture(role=role, kind=field.kind, media_type=f"image/{image_format}", encoded=encoded)


def _as_text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else f"{cell:.4g}"
