"""Our networks give what transformers gave."""

import numpy as np
import pytest

from tests.references import cases
from trainer import backbones


def tier(name):
    return pytest.mark.full if name.endswith(("resnet50.a1_in1k", "resnet-50")) else pytest.mark.slow


@pytest.mark.parametrize("name", [pytest.param(name, marks=tier(name)) for name in cases.BACKBONES])
def test_the_features_are_those_of_transformers(name):
    folder, pixels = cases.backbone(name, "backbone")
    found = {"pooled": backbones.load(folder, pixels.shape[1:])(pixels)}
    found["first"], found["last"] = backbones.load(folder, pixels.shape[1:], maps=(0, -1))(pixels)
    for part, values in found.items():
        expected = cases.stored(f"{name}, {part}")
        assert list(values.shape) == expected["shape"]
        assert np.linalg.norm(np.asarray(values, float)) == pytest.approx(expected["norm"], rel=1e-4)
        np.testing.assert_allclose(
            cases.sample(values), expected["sample"], atol=1e-4 * np.abs(expected["sample"]).max()
        )
