"""The graph's way to the model's pixels and back, against the host's."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image as Pillow

from pipeline.fields import Image, Mask
from pipeline.formats import geometry, images
from pipeline.schema import Schema
from trainer.inputs import fields, preprocessing

SIDES = st.integers(1, 90)


def noise(shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("how", "interpolation"), list(itertools.product(["stretch", "crop"], ["bilinear", "nearest"]))
)
@pytest.mark.parametrize("field", [Image((24, 24, 3), "uint8"), Image((7, 30, 1), "uint8"), Image((9, 5, 3), "uint16")])
def test_any_file_gives_the_very_pixels_that_prepare_gives(field, how, interpolation):
    schema = Schema("pairs", {"input": field}, fit=how, interpolation=interpolation, storage="encoded")
    decode = tf.function(fields.parser(field, schema)[1], [tf.TensorSpec([None], tf.string)], autograph=False)

    @given(SIDES, SIDES, st.sampled_from([1, 3]), st.sampled_from(["uint8.png", "uint8.jpg", "uint16.png"]))
    @example(*field.shape, "uint8.png")
    @example(1500, 1100, 3, "uint8.jpg")  # In several bands.
    @example(2000, 3, 3, "uint8.png")
    def check(height, width, channels, name):
        file = images.encode(noise((height, width, channels), name[:-4]), name)
        gap = np.abs(decode([file])[0].numpy().astype(int) - field.decode([file], schema)).max()
        assert gap <= (name == "uint16.png" and interpolation == "bilinear")  # In 16 bits, floats decide the ties.

    check()


@given(SIDES, SIDES)
def test_pillow_alone_gives_those_pixels_too_as_a_user_of_onnx_needs(height, width):
    pixels = noise((height, width, 3))
    for mode, channels in (("RGB", 3), ("L", 1)):
        expected = Pillow.fromarray(pixels).convert(mode).resize((30, height), Pillow.Resampling.BILINEAR)
        expected = expected.resize((30, 24), Pillow.Resampling.BILINEAR)
        np.testing.assert_array_equal(geometry.fit(pixels, (24, 30, channels)), np.atleast_3d(expected))


@pytest.mark.parametrize("how", ["stretch", "crop"])
@given(size=st.tuples(SIDES, SIDES))
def test_outputs_go_back_alike_in_the_graph_and_on_the_host(how, size):
    schema = Schema("masks", {"image": Image((6, 8, 3), "uint8"), "mask": Mask((6, 8, 1), "uint8")}, fit=how)
    for field in schema.spatial.values():
        stored = noise(field.shape)
        served = fields.served(field, tf.constant(stored[None] / field.white, tf.float32), size, schema)
        np.testing.assert_array_equal(served[0], field.restore(stored, size, schema))


@pytest.mark.parametrize("how", ["stretch", "crop"])
@given(size=st.tuples(st.integers(8, 90), st.integers(8, 90)))
def test_a_mask_that_goes_to_the_inputs_size_and_back_is_the_same(how, size):
    field, mask = Mask((6, 6, 1), "uint8"), noise((6, 6, 1))
    schema = Schema("masks", {"mask": field}, fit=how)
    np.testing.assert_array_equal(field.fit(field.restore(mask, size, schema), schema), mask)


@pytest.mark.parametrize("size", [(6, 8), (1, 1), (31, 17), (3, 200)])
def test_scores_resized_in_bands_give_the_classes_of_the_whole(monkeypatch, size):
    monkeypatch.setattr(preprocessing, "BAND_VALUES", 700)
    scores = tf.constant(np.random.default_rng(0).normal(size=(6, 8, 5)), tf.float32)
    expected = tf.image.resize(scores, size).numpy().argmax(axis=2)[..., None]
    np.testing.assert_array_equal(fields.classes_at(scores, *size), expected)
