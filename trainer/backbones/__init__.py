"""Pretrained networks from pixels in 0-1 to features. docs/backbones.md is their manual."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import pretrained
from pipeline.artifacts.backbone_folder import Pretrained
from trainer.backbones import dinov2, resnet
from trainer.backbones.parts import Thaw
from trainer.backbones.published import Published, origins

FAMILIES = {"dinov2": dinov2, "resnet": resnet}


def load(
    name: str,
    image_shape: Sequence[int | None],
    trainable: bool = False,
    frozen_share: float = 0.0,
    train_batch_norm: bool = False,
    *,
    maps: int | Sequence[int] | None = None,
    four_blocks: bool = False,
) -> keras.Model:
    """A network from [batch, *image_shape] to float32 features of shape [batch, width].

    With `maps` it gives [batch, rows, columns, width] instead, from that stage of a ResNet or that block of DINOv2
    (-1 is the last); for several, a list. In a graph the weights stay empty until `pretrained_values` are assigned.
    """
    if not isinstance(name, str):
        raise InputError(f"backbones.load() needs a hub name or a folder, not {name!r}. Set model.backbone.")
    if len(image_shape) != 3 or image_shape[2] not in (1, 3):
        raise InputError(f"A backbone takes grey or RGB images, as (height, width, 1 or 3); not {tuple(image_shape)}.")
    if not 0 <= frozen_share <= 1:
        raise InputError(f"frozen_share is a share of the backbone's blocks, from 0 to 1; not {frozen_share}.")
    backbone, pixels = pretrained.find(name), keras.Input(tuple(image_shape))
    thaw = Thaw(frozen_share if trainable else 1, train_batch_norm)
    features = FAMILIES[backbone.family].features(Published(backbone), pixels, thaw)
    wanted, count = np.ravel(() if maps is None else maps), len(features.maps)
    if not all(-count <= index < count for index in wanted):
        raise InputError(f"The backbone {name} has the maps 0 to {count - 1}, so it cannot give maps={maps}.")
    outputs = [features.maps[index]() for index in wanted] or [
        (features.four_blocks if four_blocks else features.pooled)()
    ]
    network = keras.Model(pixels, outputs if len(outputs) > 1 else outputs[0])
    if not trainable:
        network.trainable = False
    if tf.executing_eagerly():
        for weight, values in pretrained_values(network):
            weight.assign(values)
    return network


def pooled_width(name: str) -> int:
    """Under `four_blocks`, the pooled features are the first so many."""
    backbone = pretrained.find(name)
    return int(FAMILIES[backbone.family].pooled_width(Published(backbone)))


def pretrained_values(network: keras.layers.Layer) -> Iterator[tuple[Any, np.ndarray]]:
    """Each weight of the backbones anywhere inside a network, with the publisher's values, read one at a time."""
    return ((weight, origin.read()) for weight, origin in origins(network))


def frozen_weights(network: keras.layers.Layer) -> list[Any]:
    """Those of `pretrained_values` that training never changes, and a checkpoint therefore need not hold."""
    trained = {id(weight) for weight in network.trainable_weights}
    return [w for w, origin in origins(network) if id(w) not in trained and not origin.is_running_statistic]


def used_by(network: keras.layers.Layer) -> set[Pretrained]:
    return {origin.backbone for _, origin in origins(network)}
