import numpy as np
import pytest
import tensorflow as tf

from trainer.kernels import cpu_convolutions
from trainer.layers import Conv2D, Conv2DTranspose


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: Conv2D(128, 3, padding="same", activation="tanh"), (2, 8, 11, 130)),
        (lambda: Conv2D(128, 4, use_bias=False), (1, 13, 9, 128)),
        (lambda: Conv2D(5, 4, 2, "same"), (3, 6, 2, 4)),
        (lambda: Conv2D(5, 1, bias_initializer="ones"), (3, 6, 2, 4)),
        (lambda: Conv2DTranspose(5, 4, 2, "same", activation="tanh", bias_initializer="ones"), (3, 1, 5, 4)),
    ],
)
def test_each_faster_form_gives_the_same_values_and_gradients(make, shape):
    layer, images = make(), tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    layer(images)

    def traced(is_allowed):
        def run():
            with tf.GradientTape() as tape, cpu_convolutions.allowed(is_allowed):
                tape.watch(images)
                outputs = layer(images)
                loss = tf.reduce_sum(tf.sin(outputs))
            return [outputs, *tape.gradient(loss, [images, *layer.trainable_weights])]

        function = tf.function(run, autograph=False).get_concrete_function()
        assert any("Conv2D" in op.type for op in function.graph.get_operations()) != is_allowed
        return function()

    for found, expected in zip(traced(True), traced(False), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("channels", "stride", "is_faster"), [(64, 1, True), (32, 1, False), (64, 2, False)])
def test_an_unpadded_convolution_gives_tensorflows_values_and_gradients(channels, stride, is_faster):
    random = np.random.default_rng(0)
    shapes = (2, 7, 10, channels), (3, 3, channels, 64)
    given = [tf.constant(random.normal(0, 0.2, shape), tf.float32) for shape in shapes]

    def results(convolve):
        with tf.GradientTape() as tape, cpu_convolutions.allowed(True):
            tape.watch(given)
            loss = tf.sin(convolve(*given, stride))
        return [loss, *tape.gradient(loss, given)]

    function = tf.function(lambda: results(cpu_convolutions.unpadded), autograph=False).get_concrete_function()
    assert any("Conv2D" in op.type for op in function.graph.get_operations()) != is_faster
    for found, expected in zip(function(), results(lambda *parts: tf.nn.conv2d(*parts, "VALID")), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
