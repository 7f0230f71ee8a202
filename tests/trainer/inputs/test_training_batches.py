import numpy as np
import pytest
import tensorflow as tf

from configs.loader import load_config
from pipeline.fields import Image, Label, Labels, Mask, Numbers
from pipeline.schema import Schema
from trainer.inputs import batches
from trainer.inputs.recipe import Recipe
from trainer.inputs.training_batches import for_training, training_specs
from trainer.kernels import placement

SETTINGS = [
    "crop_area=0.5",
    "brightness=0.5",
    "rotate_degrees=40",
    "shift_pixels=3",
    "cutout_pixels=4",
    "fill=constant",
]
CONFIG = load_config("images", [f"augment.{setting}" for setting in SETTINGS])
FIELDS = {
    "image": Image((12, 16, 3), "uint8"),
    "mask": Mask((12, 16, 1), "uint8"),
    "features": Numbers((12, 16, 5), "uint8"),
}
SCHEMA = Schema(
    "masks", FIELDS | {"label": Label((), "int32"), "labels": Labels((3,), "uint8")}, classes=("a", "b", "c")
)
SPECS = batches.stored_specs(SCHEMA, 8)


def prepare(stored):
    places = tf.range(8, dtype=tf.int64)
    recipe = Recipe(CONFIG, SCHEMA, 8, host_has_xla=False)
    return for_training(stored, recipe, step=3, places=places, indices=places, epochs=places)


def test_each_field_is_treated_by_its_kind():
    random = np.random.default_rng(0)
    stored = {name: random.integers(1, 3, spec.shape).astype(spec.dtype.name) for name, spec in SPECS.items()}
    batch = prepare(stored)
    assert {name: tf.TensorSpec(x.shape, x.dtype) for name, x in batch.items()} == training_specs(SCHEMA, 8)
    assert set(np.unique(batch["mask"])) == {1, 2, 255}
    assert len(np.unique(batch["image"])) > 100
    for name in ("features", "label", "labels"):
        np.testing.assert_array_equal(batch[name], stored[name])


@pytest.mark.skipif(not placement.has_gpu_kernels(), reason="this TensorFlow is built without CUDA")
def test_no_kind_takes_a_gpus_step_through_the_host():
    specs = {name: spec for name, spec in SPECS.items() if name != "label"}
    graph = tf.function(prepare, autograph=False).get_concrete_function(specs).graph
    assert placement.find_obstacles(graph) == []
