"""ResNet (He and others, 2015), with basic or bottleneck blocks, from timm's files or transformers'."""

import itertools
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from trainer.backbones.parts import Features, Standardize, Statistics, Thaw
from trainer.backbones.published import Published
from trainer.layers import Conv2D

EPSILON, MOMENTUM = 1e-5, 0.9  # PyTorch's.
# Others change the network in ways that its weights don't show.
HARMLESS_TIMM_ARGUMENTS = {"layers", "channels", "base_width", "num_classes", "drop_rate", "drop_path_rate"}


class Unit(NamedTuple):
    """The names of a convolution and of the batch norm after it."""

    convolution: str
    norm: str


class Block(NamedTuple):
    path: list[Unit]
    shortcut: Unit


class FixedBatchNorm(keras.layers.BatchNormalization):
    """Uses the publisher's statistics in training too, while its scale and offset may still learn."""

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        scale = self.gamma * tf.math.rsqrt(self.moving_variance + self.epsilon)
        offset = self.beta - self.moving_mean * scale
        return inputs * tf.cast(scale, inputs.dtype) + tf.cast(offset, inputs.dtype)


def features(published: Published, pixels: Any, thaw: Thaw) -> Features:
    """Its maps are its stages' outputs, at 1/4, 1/8, 1/16 and 1/32 of the image's size."""
    settings = published.settings
    published.require(settings.get("hidden_act", "relu") == "relu", "its activation is not ReLU")
    unknown = sorted(set(settings.get("model_args") or ()) - HARMLESS_TIMM_ARGUMENTS)
    published.require(not unknown, f"its model_args change the network ({', '.join(unknown)})")
    stem, stages = _layout(published)

    def apply(values: Any, unit: Unit, stride: int, trains: bool) -> Any:
        return _convolve(published, values, unit, stride, trains, trains and thaw.train_batch_norm)

    values = keras.layers.ReLU()(apply(Standardize(published)(pixels), stem, 2, thaw.trains_stem()))
    values = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(values))  # No value is below the padding.
    maps, positions, count = [], itertools.count(), sum(map(len, stages))
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            trains = thaw.trains_block(next(positions), count)
            stride = 2 if index == 0 and (stage > 0 or settings.get("downsample_in_first_stage")) else 1
            strided = 1 if len(block.path) == 3 and not settings.get("downsample_in_bottleneck") else 0
            change = values
            for place, unit in enumerate(block.path):
                change = keras.layers.ReLU()(change) if place else change
                change = apply(change, unit, stride if place == strided else 1, trains)
            if stride > 1 or change.shape[-1] != values.shape[-1]:
                values = apply(values, block.shortcut, stride, trains)
            values = keras.layers.ReLU()(keras.layers.Add()([change, values]))
        maps.append(values)
    as_floats = [lambda found=found: keras.layers.Activation("linear", dtype="float32")(found) for found in maps]
    return Features(
        lambda: keras.layers.GlobalAveragePooling2D(dtype="float32")(values),
        list(as_floats),
        lambda: keras.layers.Concatenate(dtype="float32")([Statistics()(found) for found in maps[:-5:-1]]),
    )


def pooled_width(published: Published) -> int:
    return published.shape(f"{_layout(published)[1][-1][-1].path[-1].convolution}.weight", rank=4)[0]


def _layout(published: Published) -> tuple[Unit, list[list[Block]]]:
    """The stem and each stage's blocks, as far as the weights' names go."""
    is_timm = "architecture" in published.settings

    def in_transformers(prefix: str) -> Unit:
        return Unit(f"{prefix}.convolution", f"{prefix}.normalization")

    def block(stage: int, index: int) -> Block:
        if is_timm:
            prefix = f"layer{stage + 1}.{index}"
            path = [Unit(f"{prefix}.conv{place}", f"{prefix}.bn{place}") for place in (1, 2, 3)]
            shortcut = Unit(f"{prefix}.downsample.0", f"{prefix}.downsample.1")
        else:
            prefix = f"encoder.stages.{stage}.layers.{index}"
            path = [in_transformers(f"{prefix}.layer.{place}") for place in range(3)]
            shortcut = in_transformers(f"{prefix}.shortcut")
        return Block([unit for unit in path if published.has(f"{unit.convolution}.weight")], shortcut)

    def blocks(stage: int) -> list[Block]:
        return list(itertools.takewhile(lambda found: found.path, (block(stage, index) for index in itertools.count())))

    stages = list(itertools.takewhile(bool, map(blocks, itertools.count())))
    depths = [len(stage) for stage in stages]
    is_whole = len(depths) == 4 if is_timm else depths == published.settings.get("depths", [3, 4, 6, 3])
    is_even = {len(block.path) for stage in stages for block in stage} in ({2}, {3})
    published.require(is_whole and is_even, f"its weights are not those of a whole ResNet (blocks by stage: {depths})")
    return Unit("conv1", "bn1") if is_timm else in_transformers("embedder.embedder"), stages


def _convolve(published: Published, values: Any, unit: Unit, stride: int, trains: bool, learns_statistics: bool) -> Any:
    key = f"{unit.convolution}.weight"
    filters, _, side, _ = published.shape(key, rank=4)
    read_kernel = published.reader(key, (filters, values.shape[-1], side, side), axes=(2, 3, 1, 0))
    if stride > 1 and side > 1:  # TensorFlow's "same" would pad one edge more than the other; PyTorch pads both alike.
        values = keras.layers.ZeroPadding2D(side // 2)(values)
    padding = "same" if stride == 1 else "valid"
    convolution = Conv2D(filters, side, stride, padding, use_bias=False, kernel_initializer="zeros")
    norm = (keras.layers.BatchNormalization if learns_statistics else FixedBatchNorm)(-1, MOMENTUM, EPSILON)
    values = norm(convolution(values))
    convolution.trainable = norm.trainable = trains
    published.attach(convolution.kernel, read_kernel)
    names = {"weight": norm.gamma, "bias": norm.beta, "running_mean": norm.moving_mean}
    for name, weight in {**names, "running_var": norm.moving_variance}.items():
        read = published.reader(f"{unit.norm}.{name}", (filters,))
        published.attach(weight, read, is_running_statistic=learns_statistics and name.startswith("running"))
    return values
