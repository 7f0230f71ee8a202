"""Every preset that has a model, at a size that traces in a moment."""

from pathlib import Path

import pytest

from configs.loader import load_config, preset_names
from tests.support import backbones

# By model. Only sizes change, so the ops are the preset's own.
SHRUNK = {
    "pix2pix": ["data.size=32", "model.width=2", "model.levels=3"],
    "sharp": ["model.backbone=resnet", "data.size=48", "model.window=32", "model.width=4", "model.levels=2"],
    "autoencoder": ["model.widths=[8]"],
    "convnet": ["model.widths=[4,4,4]", "model.dense_widths=[8]"],
    "fast_convnet": ["model.widths=[8]"],
    "masks": ["model.backbone=backbone", "data.size=[48,64]", "model.width=4"],
    "masks_finetune": ["model.backbone=backbone", "data.size=[48,64]", "model.width=4"],
    "detection": ["model.backbone=backbone", "data.size=[48,64]", "model.width=8"],
    "detection_finetune": ["model.backbone=backbone", "data.size=[48,64]", "model.width=8"],
    "photos": ["model.backbone=backbone", "data.size=32"],
    "photos_finetune": ["model.backbone=backbone", "data.size=32"],
    "regression": ["model.backbone=backbone", "data.size=32"],
    "anomaly": ["model.backbone=backbone", "data.size=64", "model.bank_patches=64", "model.worst_share=0.1"],
}
PRESETS = [name for name in preset_names() if load_config(name).model.name != "none"]
ONE_PRESET_A_MODEL = sorted({load_config(name).model.name: name for name in reversed(PRESETS)}.values())
TRACED_PRESETS = [
    pytest.param(name, marks=pytest.mark.slow if name in ONE_PRESET_A_MODEL else pytest.mark.full) for name in PRESETS
]
FROZEN_FEATURES = [
    pytest.param(name, backbone, marks=pytest.mark.slow if backbone is backbones.dinov2 else pytest.mark.full)
    for name in ("photos", "regression", "anomaly", "masks", "detection")
    for backbone in (backbones.dinov2, backbones.resnet)
]


def shrunk(preset, *overrides):
    config = load_config(preset, [*SHRUNK.get(load_config(preset).model.name, ()), "train.batch_size=4", *overrides])
    if "model.backbone=backbone" in SHRUNK.get(config.model.name, ()) and not Path("backbone").exists():
        backbones.dinov2("backbone")
    if config.model.name == "sharp" and not Path("resnet").exists():
        backbones.resnet("resnet")
    return config
