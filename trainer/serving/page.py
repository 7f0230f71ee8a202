"""The try-it page: what it says of the served model, and a request that works wherever it is pasted."""

import contextlib
import functools
import itertools
import json
import math
import posixpath
import shlex
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from configs.errors import InputError
from pipeline import tasks
from pipeline.artifacts import exports, places
from pipeline.artifacts.evaluations import Evaluation
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import geometry, images
from pipeline.schema import Schema
from trainer.exporting import rest
from trainer.serving import limits
from trainer.serving.live_model import FILES, LiveModel

NAMED_CLASSES, EXAMPLES = 12, 6


def render(model: LiveModel, address: str, is_local: bool) -> str:
    """Training images are the user's, so only this machine, `is_local`, is shown any."""
    export, schema = model.export, model.export.schema
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
    lineage = storage.read_json(storage.join(export.folder, exports.LINEAGE), newest_version=1, hint=exports.HINT)
    return template.render(
        name=export.config.name,
        version=model.version,
        identity=model.identity,
        copy_of=(lineage or {}).get("copy_of"),
        examples=_examples(export.folder, (lineage or {}).get("data_fingerprint", "")) if is_local else [],
        address=address,
        step=export.step,
        schema=schema,
        is_cropped=export.config.data.fit == "crop",
        job=export.task().job,
        named_classes=NAMED_CLASSES,
        pushed_at=(lineage or {}).get("pushed_at"),
        scores=Evaluation.model_validate(lineage) if lineage and "ranking_metric" in lineage else None,
        meaning=tasks.meaning,
        has_full_resolution=exports.FULL_RESOLUTION in model.specs,
        numbers=[] if schema.holds_images else _sample_numbers(schema).ravel().tolist(),
        signatures=sorted(model.specs),
        command=_curl(schema, address),
        max_bytes=limits.MAX_BODY_BYTES,
    )


@functools.lru_cache(maxsize=1)
def _examples(folder: str, fingerprint: str) -> list[str]:
    """A few training inputs, if the version lies in its root and the dataset is still there."""
    with contextlib.suppress(InputError):
        data_dir = storage.join(posixpath.dirname(posixpath.dirname(folder)), places.DATA, fingerprint[:12])
        if fingerprint and (dataset := Dataset.find(data_dir)) and (schema := dataset.schema).holds_images:
            field, examples = schema.images[schema.input_field], itertools.islice(dataset.examples("train"), EXAMPLES)
            drawn = (geometry.shrink(field.draw(own[schema.input_field], schema), 128) for own in examples)
            return [images.png_data_url(images.encode_quickly(own)) for own in drawn]
    return []


def _sample_numbers(schema: Schema) -> np.ndarray:
    shape = schema.input.shape
    return (np.arange(math.prod(shape)).reshape(shape) + 5) % 9 + 1


def _curl(schema: Schema, address: str) -> str:
    """The body is in the command, since whoever pastes it has none of the server's files."""
    body: dict[str, Any]
    if schema.holds_images:
        png = images.encode(np.full((8, 8, 3), 128, np.uint8), "grey.png")
        body = {"signature_name": "encoded", "instances": rest.to_rows({FILES: np.array([png], object)})}
    else:
        body = {"instances": [_sample_numbers(schema).tolist()]}
    return shlex.join(["curl", "-d", json.dumps(body), f"{address}v1/models/{rest.MODEL_NAME}:predict"])
