"""`kid` and `fid` of a split, for any model that outputs images. `evaluate.kid` asks for them."""

import functools

import numpy as np

from configs.errors import InputError
from pipeline.artifacts import pretrained
from pipeline.console.command import log
from trainer.inputs import batches
from trainer.learning.built_model import METRIC_PREFIX, BuiltModel
from trainer.metrics import feature_distances
from trainer.metrics.feature_distances import Estimate
from trainer.metrics.image_features import ImageFeatures
from trainer.model import Arrays
from trainer.models import user_code

NAMES = ("kid", "fid")

_features_of = functools.lru_cache(maxsize=1)(ImageFeatures)


def check(built: BuiltModel) -> None:
    """Refuses before the first step what would fail at the first evaluation."""
    config = built.config
    if not config.evaluate.kid:
        return
    with user_code(config.model.name):
        outputs = built.compiled_infer.get_concrete_function(batches.stored_specs(built.schema, 1)).structured_outputs
    _compared_fields(built)
    if own := [name for name in NAMES if METRIC_PREFIX + name in outputs]:
        raise InputError(f"The model has a metric of its own called {own[0]}. Rename it, or set evaluate.kid=false.")
    _features_of(pretrained.for_scoring(config))


class Tally:
    """Collects features as a split goes by. Of a large split it takes `evaluate.kid_examples`, evenly spread."""

    def __init__(self, built: BuiltModel, count: int) -> None:
        settings = built.config.evaluate
        self._built, self._seen = built, 0
        self._features = _features_of(pretrained.for_scoring(built.config)) if settings.kid else None
        taken = min(count, settings.kid_examples)
        self._places = np.arange(taken) * count // taken
        self._predicted: list[np.ndarray] = []
        self._real: list[np.ndarray] = []

    def add(self, batch: Arrays) -> None:
        """Takes the dataset's fields and the predictions, without padding."""
        if self._features is None:
            return
        drawn, truth = _compared_fields(self._built)
        first, self._seen = self._seen, self._seen + len(batch[truth])
        rows = self._places[slice(*np.searchsorted(self._places, (first, self._seen)))] - first
        predicted = self._features(self._as_stored(batch[drawn][rows]))
        predicted[~np.isfinite(batch[drawn][rows]).all(axis=(1, 2, 3))] = np.nan
        self._predicted.append(predicted)
        self._real.append(self._features(self._as_stored(batch[truth][rows])))

    def result(self) -> dict[str, Estimate]:
        if self._features is None:
            return {}
        predicted, real = np.concatenate(self._predicted), np.concatenate(self._real)
        if len(real) == 1:
            _warn_of_one_example()
        return {"kid": feature_distances.kid(predicted, real), "fid": feature_distances.fid(predicted, real)}

    def kid_shares(self) -> np.ndarray:
        """One for each example taken, with `kid` as their mean. Two models' shares can be compared pair by pair."""
        return feature_distances.kid_shares(np.concatenate(self._predicted), np.concatenate(self._real))

    def _as_stored(self, pictures: np.ndarray) -> np.ndarray:
        """Whole pixels, as the export gives them, so that a checkpoint and its export score alike."""
        field = self._built.schema.input
        return np.asarray(np.rint(np.clip(np.nan_to_num(pictures), 0, 1) * field.white), field.dtype)


def _compared_fields(built: BuiltModel) -> tuple[str, str]:
    """The names of the image that the model outputs, and of the real one."""
    (drawn, real), hint = built.task.compared_images(), "Set evaluate.kid=false."
    if not (real and drawn):
        raise InputError(f"KID compares images, and the model {built.config.model.name} outputs none. {hint}")
    if len(drawn) > 1 and "output" not in drawn:
        raise InputError(f"The model outputs {' and '.join(drawn)}. Give the name `output` to the one that KID scores.")
    if (channels := built.task.outputs[drawn[0]].shape[2]) not in (1, 3):
        raise InputError(f"KID takes grey or RGB images, and {drawn[0]} has {channels} channels. {hint}")
    return drawn[0], real


@functools.cache
def _warn_of_one_example() -> None:
    log.warning("With one example, kid and fid only compare two images, and read high. Add examples to the split.")
