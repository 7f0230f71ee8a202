"""Scores resized in bands, against resizing them whole."""

import numpy as np
import pytest
import tensorflow as tf

from trainer.exporting import mask_sizes


@pytest.mark.parametrize("size", [(6, 8), (1, 1), (31, 17), (3, 200)])
def test_bands_give_the_classes_of_the_whole(monkeypatch, size):
    monkeypatch.setattr(mask_sizes, "BAND_SCORES", 700)
    scores = tf.constant(np.random.default_rng(0).normal(size=(2, 6, 8, 5)), tf.float32)
    expected = tf.image.resize(scores, size).numpy().argmax(axis=3)[..., None]
    np.testing.assert_array_equal(mask_sizes.classes_at(scores, tf.constant(size)), expected)
