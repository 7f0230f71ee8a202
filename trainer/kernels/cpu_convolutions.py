"""Convolutions as plain matrix products, for training on a CPU. They equal TensorFlow's up to rounding.

oneDNN's direct form already runs at the CPU's arithmetic limit, so only two things can beat it: fewer
multiplications, and not copying a large kernel into oneDNN's own layout for the sake of a few pixels.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

TILE_SIDE = 6
# Winograd's form interpolates at these points and at infinity. They keep float32's rounding under 1e-5.
POINTS = (0, 1, -1, 0.5, -2)
# Measured on two cores: outside these, oneDNN is as fast or faster.
WINOGRAD_LEAST_CHANNELS, WINOGRAD_LEAST_SIDE = 128, 8
MOST_PATCHES = 256

_is_allowed = contextvars.ContextVar("is_allowed", default=False)


@contextlib.contextmanager
def allowed(is_allowed: bool) -> Iterator[None]:
    """Only while a training step for a CPU is built. Accelerators and exports get TensorFlow's own ops."""
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def faster_form(layer: Any, images: tf.Tensor, *, transposed: bool) -> tf.Tensor | None:
    """A Keras convolution's result before its bias, or None where TensorFlow's own op is the better choice."""
    is_plain = (
        layer.dilation_rate == (1, 1) and getattr(layer, "groups", 1) == 1 and layer.data_format == "channels_last"
    )
    if not (_is_allowed.get() and is_plain and images.dtype == tf.float32 and images.shape.is_fully_defined()):
        return None
    (count, height, width, channels), kernel = images.shape, tf.convert_to_tensor(layer.kernel)
    form = layer.kernel_size, layer.strides, layer.padding
    if form[:2] == ((1, 1), (1, 1)) and not transposed:
        return pointwise(images, kernel)
    if form == ((4, 4), (2, 2), "same"):
        if transposed:
            return doubling(images, kernel) if count * height * width <= MOST_PATCHES else None
        return (
            halving(images, kernel)
            if count * height * width <= 4 * MOST_PATCHES and height % 2 == width % 2 == 0
            else None
        )
    padding = {((3, 3), (1, 1), "same"): 1, ((4, 4), (1, 1), "valid"): 0}.get(form)
    is_large = min(channels, layer.filters) >= WINOGRAD_LEAST_CHANNELS and min(height, width) >= WINOGRAD_LEAST_SIDE
    return winograd(images, kernel, padding) if padding is not None and is_large and not transposed else None


def unpadded(images: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """For a kernel that learns. oneDNN is slow at its gradient, so Winograd's form pays at half the width."""
    is_plain = _is_allowed.get() and images.dtype == tf.float32 and images.shape.is_fully_defined()
    if is_plain and (kernel.shape[0], stride) == (3, 1) and min(kernel.shape[2:]) >= WINOGRAD_LEAST_CHANNELS // 2:
        return winograd(images, kernel, 0)
    return tf.nn.conv2d(images, kernel, stride, "VALID")


def winograd(images: tf.Tensor, kernel: tf.Tensor, padding: int) -> tf.Tensor:
    """Stride 1, after Lavin and Gray (2016): a 6x6 tile takes 36 multiplications, where 3x3 or 4x4 would take 144."""
    side = kernel.shape[0]
    step = TILE_SIDE + 1 - side
    of_input = _on_both_axes(np.linalg.inv(_evaluation(TILE_SIDE)).T)
    of_kernel, of_output = _on_both_axes(_evaluation(side)), _on_both_axes(_evaluation(step).T)

    def convolve(values: tf.Tensor, weights: tf.Tensor, margin: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The result, and the transformed tiles as [place in the tile, tile, channel]."""
        size = [length + 2 * margin + 1 - side for length in values.shape[1:3]]
        tiles = _mix(of_input, _windows(values, TILE_SIDE, step, margin, size, by_place=True))
        products = tf.matmul(tiles, _mix(of_kernel, tf.reshape(weights, (side * side, *weights.shape[2:]))))
        pixels = tf.reshape(_mix(of_output, products), (-1, weights.shape[3]))
        whole = (values.shape[0], *(step * math.ceil(length / step) for length in size))
        order = np.argsort(_places(whole, step, step).T.ravel()).astype(np.int32).reshape(whole)
        return tf.gather(pixels, order[:, : size[0], : size[1]]), tiles

    @tf.custom_gradient
    def with_gradients(images: tf.Tensor, kernel: tf.Tensor) -> Any:
        result, tiles = convolve(images, kernel, padding)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The images' gradient is a convolution too, with the kernel turned round and its channels swapped.
            turned = tf.transpose(tf.reverse(kernel, (0, 1)), (0, 1, 3, 2))
            upstream = tf.ensure_shape(upstream, result.shape)
            spread = _mix(of_output.T, _windows(upstream, step, step, 0, result.shape[1:3], by_place=True))
            for_kernel = _mix(of_kernel.T, tf.matmul(tiles, spread, transpose_a=True))
            return convolve(upstream, turned, side - 1 - padding)[0], tf.reshape(for_kernel, kernel.shape)

        return result, gradients

    return with_gradients(images, kernel)


def pointwise(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A 1x1 convolution with stride 1."""
    rows = tf.matmul(tf.reshape(images, (-1, images.shape[3])), tf.reshape(kernel, kernel.shape[2:]))
    return tf.reshape(rows, (*images.shape[:3], kernel.shape[3]))


def halving(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A 4x4 convolution with stride 2 and SAME padding, for even sides."""
    count, height, width, channels = images.shape
    patches = _windows(images, 4, 2, 1, (height, width), by_place=False)
    rows = tf.matmul(tf.reshape(patches, (-1, 16 * channels)), tf.reshape(kernel, (16 * channels, -1)))
    return tf.reshape(rows, (count, height // 2, width // 2, -1))


def doubling(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """The transpose of `halving`: each pixel becomes a 4x4 patch, and the patches add up where they overlap."""
    count, height, width, channels = images.shape
    patches = tf.matmul(tf.reshape(images, (-1, channels)), tf.reshape(kernel, (-1, channels)), transpose_b=True)
    padded = (count, 2 * height + 2, 2 * width + 2)
    sums = tf.math.unsorted_segment_sum(
        tf.reshape(patches, (-1, kernel.shape[2])), _places(padded, 4, 2).ravel(), math.prod(padded)
    )
    return tf.reshape(sums, (*padded, -1))[:, 1:-1, 1:-1]


def _evaluation(terms: int) -> np.ndarray:
    """Takes a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


def _mix(matrix: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """Along the first axis, as one product over all tiles and channels."""
    return tf.reshape(tf.matmul(matrix, tf.reshape(values, (values.shape[0], -1))), (len(matrix), *values.shape[1:]))


def _windows(images: tf.Tensor, side: int, step: int, margin: int, covered: Any, *, by_place: bool) -> tf.Tensor:
    """Square windows, `step` apart, enough to span `covered` rows and columns. Zeros lie beyond the edges."""
    sides = [step * math.ceil(length / step) + side - step for length in covered]
    extra = [(margin, total - length - margin) for total, length in zip(sides, images.shape[1:3], strict=True)]
    pixels = tf.reshape(tf.pad(images, ((0, 0), *extra, (0, 0))), (-1, images.shape[3]))
    places = _places((images.shape[0], *sides), side, step)
    return tf.gather(pixels, np.ascontiguousarray(places.T) if by_place else places)


@functools.lru_cache(maxsize=32)
def _places(shape: tuple[int, ...], side: int, step: int) -> np.ndarray:
    """The number of each pixel, as [window, place in the window]."""
    numbers = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    return np.lib.stride_tricks.sliding_window_view(numbers, (side, side), (1, 2))[:, ::step, ::step].reshape(
        -1, side**2
    )
