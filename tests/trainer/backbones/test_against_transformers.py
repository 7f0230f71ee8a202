"""Our networks give what transformers gives, on a real photo. It runs in whichever Python has it."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from configs.errors import InputError
from pipeline.artifacts import pretrained
from tests.support import backbones as tiny_backbones
from trainer import backbones

pytestmark = pytest.mark.slow

RESNET_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
RESNET_50 = {"layer_type": "bottleneck", "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048]}


def edited(folder, **settings):
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


# Each has its height and width, timm's layout if it is timm's, and what writes it unless it is on the hub.
CASES = {
    "facebook/dinov2-small": ((224, 224), None, None),
    "timm/resnet18.a1_in1k": ((224, 224), RESNET_18, None),
    "timm/resnet50.a1_in1k": ((161, 130), RESNET_50, None),
    "microsoft/resnet-50": ((128, 160), None, None),
    "dinov2 at its own size": ((20, 20), None, tiny_backbones.dinov2),
    "dinov2 with swiglu, in shards": ((35, 14), None, lambda to: tiny_backbones.dinov2(to, swiglu=True, shards=3)),
    "dinov2 with registers": ((12, 38), None, lambda to: tiny_backbones.dinov2(to, registers=4, width=24)),
    "dinov2 with no attention bias": ((8, 8), None, lambda to: edited(tiny_backbones.dinov2(to), qkv_bias=False)),
    "basic resnet": ((45, 64), None, lambda to: tiny_backbones.resnet(to, timm=False, depths=(2, 1, 3, 1))),
    "resnet with early strides": (
        (70, 61),
        None,
        lambda to: edited(
            tiny_backbones.resnet(to, timm=False, bottleneck=True, widths=(16, 32, 32), depths=(1, 2, 1)),
            downsample_in_bottleneck=True,
            downsample_in_first_stage=True,
        ),
    ),
}


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """By name, its files; or why it could not be had."""
    python = sys.executable if importlib.util.find_spec("transformers") else os.environ.get("SHARDLINE_OTHER_PYTHON")
    if not python:
        pytest.skip("needs torch and transformers, here or in the Python that SHARDLINE_OTHER_PYTHON names")
    root, cases = tmp_path_factory.mktemp("references"), {}
    photo = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    for place, (name, (size, layout, write)) in enumerate(CASES.items()):
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("SHARDLINE_CACHE", str(root / "cache"))
                folder = write(root / str(place)) if write else pretrained.find(name).folder
        except InputError as error:
            if "did not supply it" not in str(error):
                raise
            cases[name] = str(error)
            continue
        views = [photo, photo.crop((100, 50, 400, 400))]
        paths = {"pixels": str(root / f"{place}.npy"), "outputs": str(root / f"{place}.npz")}
        np.save(paths["pixels"], np.float32([np.asarray(view.resize(size[::-1])) for view in views]) / 255)
        cases[name] = {"folder": folder, "layout": layout, **paths}
    (root / "cases.json").write_text(json.dumps([case for case in cases.values() if isinstance(case, dict)]))
    subprocess.run([python, Path(__file__).with_name("reference.py"), root / "cases.json"], check=True)
    return cases


@pytest.mark.parametrize("name", CASES)
def test_the_features_are_those_of_transformers(references, name):
    case = references[name]
    if isinstance(case, str):
        pytest.skip(case)
    pixels, expected = np.load(case["pixels"]), np.load(case["outputs"])
    found = {"pooled": backbones.load(case["folder"], pixels.shape[1:])(pixels)}
    found["first"], found["last"] = backbones.load(case["folder"], pixels.shape[1:], maps=(0, -1))(pixels)
    for part, values in found.items():
        assert values.shape == expected[part].shape
        error = np.abs(values - expected[part]).max() / np.abs(expected[part]).max()
        print(f"{name}, {part}: off by {error:.1e} of the largest value")
        assert error < 1e-4
