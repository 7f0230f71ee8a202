"""model_dir/calibrations/<step>.json: what a model chose on val for one checkpoint, so that exporting needs no data."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pipeline.files.documents import Document
from trainer.learning.built_model import BuiltModel, read_variables, write_variables
from trainer.model import Arrays, HeldOut


class _Choices(Document):
    HINT = "Delete it, and evaluate the run again."

    weights: str
    values: dict[str, Any]


def restore(built: BuiltModel, model_dir: str, step: int) -> bool:
    """Whether the weights in `built` are now calibrated, or have no need to be."""
    if not built.calibrated:
        return True
    stored = _Choices.load(model_dir, _name(built, step))
    if stored is None or stored.weights != weights_digest(built):  # The step may have been trained again.
        return False
    write_variables(built.calibrated, {key: np.array(value, np.float32) for key, value in stored.values.items()})
    return True


def calibrate(
    built: BuiltModel, model_dir: str, step: int, read: Callable[[], Iterator[Arrays]] | None
) -> HeldOut | None:
    """With nothing held out to read, the model's defaults are what is recorded: no other split may choose."""
    held_out = built.model.calibrate(read) if read else None
    values = {key: value.tolist() for key, value in read_variables(built.calibrated).items()}
    _Choices(weights=weights_digest(built), values=values).save(model_dir, _name(built, step))
    return held_out


def _name(built: BuiltModel, step: int) -> str:
    views, point = built.config.evaluate.test_time_augmentation.removeprefix("none"), built.config.operating_point.key
    parts = [str(step), views, point and hashlib.sha256(point.encode()).hexdigest()[:8]]
    return f"calibrations/{'-'.join(filter(None, parts))}.json"


def weights_digest(built: BuiltModel) -> str:
    """Of what training made and the settings that shape its answers, which leaves out what is calibrated."""
    digest = hashlib.sha256(built.config.evaluate.test_time_augmentation.removeprefix("none").encode())
    digest.update(built.config.operating_point.key.encode())
    for key, value in sorted(built.values().items()):
        if key not in built.calibrated:
            digest.update(value.tobytes())
    return digest.hexdigest()
