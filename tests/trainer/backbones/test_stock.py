import importlib
import logging
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from trainer import randomness
from trainer.backbones import stock

layers = keras.layers
convnext = importlib.import_module(keras.applications.ConvNeXtTiny.__module__)


def adopted(*inner, shape=(6, 6, 3)):
    nested = keras.Sequential([keras.Input(shape), *inner])
    network = keras.Sequential([keras.Input(shape), nested])
    stock.adopt(network)
    return network


def in_step(network, inputs, keys, training=True):
    with randomness.using(randomness.Random(tf.constant(keys), randomness.MODEL)):
        return network(inputs, training=training).numpy()


@pytest.mark.parametrize(
    ("make", "shared_axes"),
    [
        (lambda: layers.Dropout(0.25), ()),
        (lambda: layers.Dropout(0.25, noise_shape=(None, 1, 1, 1)), (1, 2, 3)),
        (lambda: layers.Dropout(0.25, noise_shape=(None, None, 1, 3)), (2,)),
        (lambda: layers.SpatialDropout2D(0.25), (1, 2)),
        (lambda: convnext.StochasticDepth(0.25), (1, 2, 3)),
    ],
)
def test_dropout_keeps_its_rate_and_shape_and_follows_the_examples_keys(make, shared_axes):
    network, ones = adopted(make()), np.ones((400, 6, 6, 3), np.float32)
    dropped = in_step(network, ones, range(400))
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    assert abs(dropped.mean() - 1) < 0.1
    assert tuple(axis for axis in range(4) if not np.ptp(dropped, axis).any()) == shared_axes
    np.testing.assert_array_equal(in_step(network, ones[:100], range(300, 400)), dropped[300:])
    np.testing.assert_array_equal(in_step(network, ones, range(400), training=False), ones)
    np.testing.assert_array_equal(network(ones), ones)


def test_dropout_on_several_rows_of_each_example():
    dropped = in_step(adopted(layers.Dropout(0.5)), np.ones((6, 6, 6, 3), np.float32), [1, 2])
    assert len({row.tobytes() for row in dropped}) == 6


def test_normalization_uses_the_weights_that_a_checkpoint_brings():
    layer = layers.Normalization()
    network = adopted(layer)
    layer.adapt_mean.assign([1.0, 2, 3])
    layer.adapt_variance.assign([4.0, 4, 4])
    for call in (tf.function(network), network):
        np.testing.assert_allclose(call(tf.ones((1, 6, 6, 3)))[0, 0, 0], [0, -0.5, -1])


@pytest.mark.parametrize(
    ("make", "factor", "warns"),
    [
        (lambda: [layers.Rescaling(1 / 255), layers.Normalization()], 1, True),
        (lambda: [layers.Rescaling(1 / 127.5, -1)], 1, True),
        (lambda: [layers.Normalization(mean=[124, 116, 104], variance=[3400, 3300, 3300])], 1, True),
        (lambda: [layers.Rescaling(255.0), layers.Rescaling(1 / 255)], 1, False),
        (lambda: [layers.Rescaling(1 / 255)], 255, False),
        (lambda: [layers.Rescaling(2.0, -1), layers.Normalization(mean=0.5, variance=0.1)], 1, False),
    ],
)
def test_a_warning_where_bytes_are_expected_but_not_given(make, factor, warns, monkeypatch):
    warnings, network = [], adopted(*make())
    monkeypatch.setattr(logging.getLogger("shardline"), "warning", warnings.append)
    schema = types.SimpleNamespace(shapes={"image": (6, 6, 3)}, input_field="image")
    model = types.SimpleNamespace(networks={"a": network}, schema=schema, predict=lambda x: network(x * factor))
    stock.warn_of_dark_pictures(model)
    assert ["Rescaling(255.0)" in warning for warning in warnings] == [True] * warns
