"""Google's TPU compiler, on tiny models."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

from tests.support import backbones
from tests.support.commands import CHECKOUT, call
from tests.support.photos import small
from tests.support.presets import FROZEN_FEATURES, TRACED_PRESETS, shrunk
from tests.support.tiny import CONFIGS
from trainer.inputs.recipe import Recipe
from trainer.kernels.runtime import has_estimator
from trainer.learning.learner import Learner
from trainer.learning.step_schema import frozen_model, step_schema
from trainer.tpu_compiling.hardware import TPU_TYPES
from trainer.tpu_compiling.lowering import lower_features, lower_step

HAS_COMPILER = importlib.util.find_spec("libtpu") is not None
needs_compiler = pytest.mark.skipif(not HAS_COMPILER, reason="needs deploy/requirements-tpu-compiler.txt")


def check(*flags):
    return call("trainer.tpu_check", *flags)


@pytest.mark.skipif(has_estimator(), reason="the TPU check needs the current stack")
@pytest.mark.parametrize("preset", TRACED_PRESETS)
def test_a_presets_step_lowers_with_static_shapes_and_crosses_replicas(preset):
    config = shrunk(preset, "train.batch_size=16")
    text = lower_step(Learner(Recipe(config, step_schema(config), 16, 1000)), 2, 8)
    assert "stablehlo.all_reduce" in text
    assert not re.search(r"tensor<[^>]*\?", text)


@pytest.mark.skipif(has_estimator(), reason="the TPU check needs the current stack")
@pytest.mark.parametrize(("preset", "backbone"), FROZEN_FEATURES)
def test_frozen_features_lower_with_static_shapes_and_exact_products(preset, backbone):
    text = lower_features(frozen_model(shrunk(preset, f"model.backbone={backbone('other')}")))
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products and all("HIGHEST" in line for line in products)
    assert not re.search(r"tensor<[^>]*\?", text)


@needs_compiler
@pytest.mark.parametrize(("kind", "tpu_type"), list(zip(CONFIGS, TPU_TYPES, strict=True)))
def test_every_kind_of_model_and_of_tpu_compiles(tiny, kind, tpu_type):
    text = check(f"--config={tiny.config(kind)}", f"--tpu_type={tpu_type}").succeeded().text
    assert f"of {TPU_TYPES[tpu_type].chip_gibibytes} GiB" in text
    assert float(re.search(r"FLOPs per step: (\S+)", text)[1]) > 100
    assert "It fits" in text


@needs_compiler
@pytest.mark.parametrize(
    ("preset", "backbone"),
    [("photos", backbones.dinov2), ("photos_finetune", backbones.dinov2), ("photos_finetune", backbones.resnet)],
)
def test_the_photos_presets_compile(preset, backbone):
    assert "It fits" in check(*small(preset, backbone), "--tpu_type=v5e-8").succeeded().text


@needs_compiler
@pytest.mark.parametrize("preset", ["masks", "masks_finetune"])
def test_the_masks_presets_compile(preset):
    assert "It fits" in check(*small(preset), "--set=model.width=4", "--tpu_type=v5e-8").succeeded().text


@needs_compiler
def test_a_batch_that_is_too_large_is_refused_with_one_that_fits():
    outcome = check("--config=mnist_autoencoder", "--tpu_type=v5e-1", "--batch_size=8000000")
    outcome.refused("does not fit a v5e-1")
    assert 1000 < int(re.search(r"Use --batch_size=(\d+)", outcome.text)[1]) < 8_000_000


@needs_compiler
def test_an_op_with_no_tpu_kernel_is_named():
    shutil.copy(CHECKOUT / "docs/examples/denoiser.yaml", ".")
    through_text = 'tf.strings.to_number(tf.strings.as_string(batch["image"]))'
    source = (CHECKOUT / "docs/examples/denoiser.py").read_text()
    Path("denoiser.py").write_text(source.replace('clean = batch["image"]', f"clean = {through_text}"))
    check("--config=denoiser.yaml", "--tpu_type=v5e-1").refused("AsString has no TPU kernel")


def test_a_batch_that_the_replicas_do_not_divide_is_refused():
    check("--tpu_type=v4-8", "--batch_size=6").refused("--batch_size=4 or --batch_size=8")


@pytest.mark.skipif(HAS_COMPILER, reason="the extra is installed")
def test_the_missing_extra_is_named():
    check().refused("tpu-check")
