"""The graph's resizing, against the one that prepare uses."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline.formats import images
from trainer.inputs.pictures import to_model_size

SIDES = st.integers(1, 90)


@pytest.mark.parametrize("how", ["stretch", "crop"])
@pytest.mark.parametrize(("interpolation", "tolerance"), [("bilinear", 1.01), ("nearest", 0)])
@pytest.mark.parametrize("shape", [(24, 24, 3), (7, 30, 3)])
def test_any_picture_is_fitted_as_prepare_fits_it(shape, interpolation, tolerance, how):
    fit = tf.function(
        lambda batch: to_model_size(batch, shape, interpolation, how),
        input_signature=[tf.TensorSpec((None, None, None, 3))],
    )
    assert fit.get_concrete_function().output_shapes.as_list() == [None, *shape]

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(SIDES, SIDES)
    @example(*shape[:2])
    @example(38, 43)  # Pixel centres fall on borders, where Pillow's sums decide.
    def check(height, width):
        pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        found = fit(pixels[None] / np.float32(255)).numpy()[0] * 255
        assert np.abs(found - images.fit(pixels, shape, interpolation, how)).max() <= tolerance + 1e-3

    check()
