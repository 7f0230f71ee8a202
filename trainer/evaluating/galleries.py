"""The few examples that are worth looking at, with their images, for a report that cannot run the model."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.artifacts import evaluations, places
from pipeline.artifacts.evaluations import Exhibit, Gallery, Picture
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.fields import Conventions, Image, Spatial, spatial
from pipeline.files import content_cache, storage
from pipeline.formats import geometry, images
from pipeline.sources import corrections
from pipeline.tasks.base import Arrays, Task
from trainer.evaluating import descriptions
from trainer.evaluating.scores import Scores
from trainer.learning.built_model import BuiltModel

EXHIBITS = 12
LARGEST_SIDE = 320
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
    examples, files, sizes = dataset.fetch(split, rows), dataset.file_names(split), _sizes(dataset, split)
    for row, predicted in zip(rows, _predicted(built, fed, split, rows, sizes, scores.kept), strict=True):
        cells = built.task.cells(scores.kept, row)
        texts: dict[str, Any] = {name: _as_text(cells[name]) for name in ("truth", "prediction") if name in cells}
        pictures, value = (
            _stored(examples[row], dataset, sizes[row]),
            float(values[row]) if math.isfinite(values[row]) else None,
        )
        pictures[1:1] = predicted
        pictures = _illustrated(built.task, dataset, examples[row], scores.kept, row) or pictures
        texts |= {"id": examples[row]["id"], "file": files[row]}
        exhibits.append(Exhibit(split=split, measure=metric, value=value, pictures=pictures, **texts))
    return Gallery(total=int(is_wrong.sum()), exhibits=exhibits)


def write_suspects(task: Task, kept: Mapping[str, Arrays], dataset: Dataset, model_dir: str) -> None:
    """suspects.csv, from what the task kept of each split's held-out predictions."""
    described = {split: descriptions.read(dataset, split) for split in kept}
    kept = {split: content_cache.take(own, slice(dataset.count(split))) for split, own in kept.items()}
    spots = [(split, row) for split, own in described.items() for row in range(len(own.ids))]
    groups: list[int] = []

    def cells(split: str, row: int) -> dict[str, str]:
        return {"split": split, "id": described[split].ids[row], "file": described[split].files[row]}

    for own in described.values():
        groups += (len(groups) + own.things).tolist()
    found = sorted(task.suspects(content_cache.join([*kept.values()]), np.array(groups)), key=lambda own: -own.score)
    reviewed = corrections.reviewed(places.root_of(model_dir))
    found = [own for own in found if cells(*spots[own.row])["file"] not in reviewed]
    shown = [*{groups[own.row]: own for own in reversed(found)}.values()]  # One of each group.
    shown, exhibits = sorted(shown, key=lambda own: -own.score)[:EXHIBITS], []
    examples = {s: dataset.fetch(s, (spots[own.row][1] for own in shown if spots[own.row][0] == s)) for s in kept}
    sizes = {split: _sizes(dataset, split) for split in kept if examples[split]}
    for score, place, label, suggested in shown:
        split, row = spots[place]
        told: dict[str, Any] = {"truth": label, "prediction": suggested, **cells(split, row)}
        size, drawn = sizes[split][row], spatial(task.outputs).items()
        pictures = _stored(examples[split][row], dataset, size)
        pictures += [_picture("prediction", own, kept[split][n][row], size) for n, own in drawn if n in kept[split]]
        pictures = _illustrated(task, dataset, examples[split][row], kept[split], row) or pictures
        exhibits.append(Exhibit(measure="score", value=score, pictures=pictures, **told))

    rows = (own._asdict() | cells(*spots[own.row]) for own in found)
    evaluations.write_suspects(model_dir, rows, Gallery(total=len(found), exhibits=exhibits))
    counts = (f"{count:,}" for count in (len(found), len(spots)))
    log.info("Suspect labels: %s of %s, in %s", *counts, storage.join(model_dir, evaluations.SUSPECTS))


def _illustrated(task: Task, dataset: Dataset, example: dict[str, Any], kept: Arrays, row: int) -> list[Picture]:
    inputs = [field.draw(example[name], dataset.schema) for name, field in dataset.schema.images.items()]
    drawn = task.illustrate(inputs[0], example, kept, row).items() if inputs else ()
    return [_picture(role, Image(), pixels, np.zeros(2), max(pixels.shape)) for role, pixels in drawn]


def _sizes(dataset: Dataset, split: str) -> np.ndarray:
    """Of each source image, to undo a stretch by. Zeros where there is none to undo."""
    facts = dataset.facts(split) if dataset.schema.fit == "stretch" else None
    return facts["size"] if facts else np.zeros((dataset.count(split), 2), int)


def _stored(example: dict[str, Any], dataset: Dataset, size: np.ndarray) -> list[Picture]:
    roles = {dataset.schema.input_field: "input"}
    shown = ((name, field) for name, field in dataset.schema.spatial.items() if not field.is_blank(example[name]))
    return [_picture(roles.get(name, "truth"), field, example[name], size) for name, field in shown]


def _predicted(
    built: BuiltModel, fed: Dataset, split: str, rows: list[int], sizes: np.ndarray, kept: Arrays
) -> Iterator[list[Picture]]:
    """For each row, the model's first output that can be drawn, if it has one."""
    drawn = [(name, own) for name, own in spatial(built.task.outputs).items() if own.shape[-1] in (1, 3)][:1]
    examples = fed.fetch(split, rows if drawn else ())
    for row in rows:
        outputs = content_cache.take(kept, slice(row, row + 1))  # What the task kept may be out of fold.
        if drawn and drawn[0][0] not in kept:
            outputs = built.predict_stored(examples[row][fed.schema.input_field][None])
        yield [_picture("prediction", field, outputs[name][0], sizes[row]) for name, field in drawn]


def _picture(role: Any, field: Spatial, value: np.ndarray, size: np.ndarray, side: int = LARGEST_SIDE) -> Picture:
    pixels = value.astype(np.uint8) if field.is_categorical else field.draw(value, Conventions())
    shape = size if size.all() else np.array(pixels.shape[:2])
    shape = np.maximum(1, np.rint(shape * min(side, max(pixels.shape[:2])) / shape.max())).astype(int)
    pixels = geometry.resize(pixels, tuple(shape.tolist()), "nearest" if field.is_categorical else "bilinear")
    image_format = "png" if field.is_categorical or max(pixels.shape[:2]) <= LARGEST_LOSSLESS_SIDE else "jpeg"
    images.to_pillow(pixels).save(file := io.BytesIO(), image_format, quality=85)
    encoded = base64.b64encode(file.getvalue()).decode()
    return Picture(role=role, kind=field.kind, media_type=f"image/{image_format}", encoded=encoded)


def _as_text(cell: str | float) -> str:
    return cell if isinstance(cell, str) else f"{cell:.4g}"
