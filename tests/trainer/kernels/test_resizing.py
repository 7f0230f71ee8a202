"""The resizing that training uses, against the one that the export does."""

import numpy as np
import pytest
import tensorflow as tf

from trainer.kernels.resizing import resized


@pytest.mark.parametrize("size", [(12, 16), (11, 3), (1, 8)])
def test_the_products_equal_tensorflows_op(size):
    maps = tf.constant(np.random.default_rng(0).normal(size=(2, 6, 8, 3)), tf.float32)
    np.testing.assert_allclose(resized(maps, size, training=True), tf.image.resize(maps, size), atol=1e-5)
