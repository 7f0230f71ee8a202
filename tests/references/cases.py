"""The inputs on which we are compared with PyTorch, transformers and torchmetrics, and what those gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from configs.errors import InputError
from pipeline.artifacts import pretrained
from tests.support.backbones import dinov2, resnet
from tests.support.pictures import picture

OUTPUTS = Path(__file__).with_name("outputs.json")
SCORER = "facebook/dinov2-small"


def edited(folder, **settings):
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


# Each has its input's height and width, and what writes it unless it is on the hub.
BACKBONES = {
    "facebook/dinov2-small": ((224, 224), None),
    "timm/resnet18.a1_in1k": ((224, 224), None),
    "timm/resnet50.a1_in1k": ((161, 130), None),
    "microsoft/resnet-50": ((128, 160), None),
    "dinov2 at its own size": ((20, 20), dinov2),
    "dinov2 with swiglu, in shards": ((35, 14), lambda to: dinov2(to, swiglu=True, shards=3)),
    "dinov2 with registers": ((12, 38), lambda to: dinov2(to, registers=4, width=24)),
    "dinov2 with no attention bias": ((8, 8), lambda to: edited(dinov2(to), qkv_bias=False)),
    "basic resnet": ((45, 64), lambda to: resnet(to, timm=False, depths=(2, 1, 3, 1))),
    "resnet with early strides": (
        (70, 61),
        lambda to: edited(
            resnet(to, timm=False, bottleneck=True, widths=(16, 32, 32), depths=(1, 2, 1)),
            downsample_in_bottleneck=True,
            downsample_in_first_stage=True,
        ),
    ),
}


def published(name):
    try:
        return pretrained.find(name)
    except InputError as error:
        if "did not supply it" not in str(error):
            raise
        pytest.skip(str(error))


def grainy(seed, height, width):
    """Edges and fine detail, with no filter whose rounding could depend on a library's version."""
    grain = np.random.default_rng(seed).integers(0, 64, (height, width, 3), np.uint8)
    return picture(seed, height, width) // 4 * 3 + grain


def backbone(name, scratch):
    """Its folder, and a batch of pixels for it."""
    size, write = BACKBONES[name]
    pixels = np.float32([grainy(seed, *size) for seed in range(2)]) / 255
    return write(scratch) if write else published(name).folder, pixels


def blurred_and_sharp():
    sharp = np.stack([grainy(seed, 48, 80) for seed in range(5)])
    return sharp[:, ::8, ::8].repeat(8, axis=1).repeat(8, axis=2), sharp


def muon_steps():
    """A kernel, and then ten gradients."""
    return np.random.default_rng(0).normal(size=(11, 24, 8)).astype(np.float32)


def sample(values):
    """The same 64 places of any array of one size."""
    values = np.ravel(values)
    return values[np.random.default_rng(0).permutation(values.size)[:64]]


def stored(name):
    return json.loads(OUTPUTS.read_text())[name]
