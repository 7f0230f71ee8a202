"""The only registry of tasks, and through them of models and metrics. See docs/contributing/developing.md."""

import dataclasses
import importlib
from collections.abc import Mapping

from configs.schema import Data
from pipeline.artifacts.metric_text import Meaning
from pipeline.fields import Field
from pipeline.schema import Schema
from pipeline.tasks.base import Task

# Each folder lists its `VARIANTS`. Where several fit, the first is taken.
FOLDERS = (
    "classification",
    "segmentation",
    "image_to_image",
    "reconstruction",
    "regression",
    "anomaly",
    "detection",
)
TASKS: list[type[Task]] = [own for name in FOLDERS for own in importlib.import_module(f"{__name__}.{name}").VARIANTS]
MODELS = {name: settings for task in TASKS for name, settings in task.models.items()}
_MEANINGS = {name: meaning for task in TASKS for name, meaning in task.metrics.items()}


def of_kind(kind: str, truth: str = "") -> type[Task]:
    """The task that prepares a data.kind. `truth` names the field that a source has filled, if there is a choice."""
    return max((task for task in TASKS if task.kind == kind), key=lambda task: task.truth == truth)


def of_model(name: str) -> type[Task] | None:
    return next((task for task in TASKS if name in task.models), None)


def find(schema: Schema, outputs: Mapping[str, Field] | None = None) -> Task:
    """A dataset's task, or with `outputs` a model's. A user's model may fit none, and then gets what all share."""
    if outputs is None:
        return of_kind(schema.kind, list(schema.fields)[-1])(schema, {})
    candidates = (task(schema, outputs) for task in TASKS if task.kind == schema.kind and task.truth in schema.fields)
    return next((task for task in candidates if task.fits_outputs()), Task(schema, outputs))


def schema_like(schema: Schema, data: Data) -> Schema:
    """The schema of `data`, completed with what only the examples can tell, as `schema` has it."""
    task, size = of_kind(data.kind, list(schema.fields)[-1]), schema.input.shape[:2]
    if data.keep_aspect and isinstance(data.size, int):
        is_chosen = len(set(size)) == 2 or (any(task.object_sides) and size[0] > data.size)  # By the images.
        data = data.model_copy(update={"size": size} if is_chosen else {})
    data = data.model_copy(update={"background": data.background or schema.background})
    own = task.schema_for(data, schema.classes or schema.targets, schema.colours)
    return dataclasses.replace(own, units=schema.units).at_depth(schema.input.dtype, schema.levels)


def meaning(metric: str) -> Meaning | None:
    """Of a built-in metric, or of one of a family such as accuracy/<class>."""
    return _MEANINGS.get(metric.partition("/")[0])
