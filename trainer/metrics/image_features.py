"""The frozen features that KID and FID compare."""

import collections
import hashlib

import numpy as np
import tensorflow as tf

from pipeline.artifacts.backbone_folder import Pretrained
from trainer import backbones

PATCHES_A_SIDE = 16  # Of DINOv2's 14 pixels: the 224 that it was trained at.
RESNET_SIDE = 224
BATCH = 8
REMEMBERED_BYTES = 64 * 2**20  # About 40,000 images, with DINOv2-small.


class ImageFeatures:
    """DINOv2's class token, or a ResNet's pooled last stage, of the whole image stretched to a square.

    Images are remembered by their content, so targets and baselines go through the network once.
    """

    def __init__(self, backbone: Pretrained) -> None:
        is_dinov2 = backbone.family == "dinov2"
        self._side = PATCHES_A_SIDE * int(backbone.settings().get("patch_size", 14)) if is_dinov2 else RESNET_SIDE
        shape = (self._side, self._side, 3)
        network = backbones.load(backbone.name, shape)
        self.width = network.output_shape[-1] // 2 if is_dinov2 else network.output_shape[-1]
        self._network = tf.function(
            lambda pixels: network(pixels, training=False)[:, : self.width],
            input_signature=[tf.TensorSpec((None, *shape))],
            autograph=False,
        )
        self._remembered: collections.OrderedDict[bytes, np.ndarray] = collections.OrderedDict()

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """From uint8 or uint16 of [image, height, width, 1 or 3] to float32 of [image, width]."""
        form = f"{pictures.shape[1:]} {pictures.dtype}".encode()
        keys = [hashlib.sha256(form + pixels.tobytes()).digest() for pixels in pictures]
        new = list({key: place for place, key in enumerate(keys) if key not in self._remembered}.values())
        for start in range(0, len(new), BATCH):
            places = new[start : start + BATCH]
            rows = self._network(tf.stack([self._resized(pictures[place]) for place in places])).numpy()
            self._remembered.update((keys[place], row.copy()) for place, row in zip(places, rows, strict=True))
        features = np.array([self._remembered[key] for key in keys], np.float32).reshape(len(keys), self.width)
        for key in keys:
            self._remembered.move_to_end(key)
        while len(self._remembered) * self.width * features.itemsize > REMEMBERED_BYTES:
            self._remembered.popitem(last=False)
        return features

    def _resized(self, pixels: np.ndarray) -> tf.Tensor:
        floats = pixels / np.float32(np.iinfo(pixels.dtype).max)
        resized = tf.image.resize(floats, (self._side, self._side), "bicubic", antialias=True)
        return tf.broadcast_to(tf.clip_by_value(resized, 0, 1), (self._side, self._side, 3))
