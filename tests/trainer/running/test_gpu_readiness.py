"""A preset's real step, against TensorFlow's registry of GPU kernels. No GPU is needed, and none is used."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf

from tests.support import backbones
from tests.support.commands import CHECKOUT, call
from tests.support.presets import FROZEN_FEATURES, TRACED_PRESETS, shrunk
from trainer import randomness
from trainer.engines import loops
from trainer.inputs import batches
from trainer.kernels import placement
from trainer.learning.step_schema import frozen_model, step_schema
from trainer.running.gpu_readiness import TracedStep, feature_obstacles

pytestmark = pytest.mark.skipif(not placement.has_gpu_kernels(), reason="this TensorFlow is built without CUDA")


def traced(preset, *overrides):
    config = shrunk(preset, *overrides)
    return TracedStep(config, step_schema(config))


@pytest.mark.parametrize("preset", TRACED_PRESETS)
def test_a_presets_step_stays_on_the_gpu_and_compiles(preset):
    step = traced(preset)
    assert step.obstacles() == []
    assert step.xla_obstacle() is None


@pytest.mark.parametrize(("preset", "backbone"), FROZEN_FEATURES)
def test_frozen_features_stay_on_the_gpu(preset, backbone):
    assert feature_obstacles(frozen_model(shrunk(preset, f"model.backbone={backbone('other')}"))) == []


@pytest.mark.slow
def test_a_fine_tuned_resnet_stays_on_the_gpu_and_compiles():
    step = traced("photos_finetune", f"model.backbone={backbones.resnet('resnet')}")
    assert step.obstacles() == []
    assert step.xla_obstacle() is None


@pytest.mark.slow
@pytest.mark.parametrize("fill", [pytest.param("reflect", marks=pytest.mark.full), "constant"])
def test_every_augmentation_and_option_of_the_step_stays_on_the_gpu(fill):
    amounts = {"crop_area": 0.5, "enlarge": 1.2, "rotate_degrees": 9, "fill": fill, "nearest_fields": "[input]"}
    amounts |= dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.1)
    amounts |= dict.fromkeys(("shift_pixels", "cutout_pixels"), 2)
    options = ["train.clip_norm=1", "train.average_decay=0.9", "train.max_minutes=5", "runtime.precision=bfloat16"]
    step = traced("pairs", *(f"augment.{key}={value}" for key, value in amounts.items()), *options)
    assert step.obstacles() == []
    assert step.xla_obstacle() is None


def test_float16_waits_only_to_decide_whether_to_skip_the_update():
    (obstacle,) = traced("times_table", "runtime.precision=float16").obstacles()
    assert obstacle.startswith("the host waits for the GPU to decide a branch")


def _int32_draw(random, low, high):
    return low + tf.cast(random.uniform(high=high - low + 1), tf.int32)


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ((loops, "pool_specs", batches.stored_specs), "ResourceGather of int64, int32 has no GPU kernel"),
        ((loops, "PLAN_TYPE", tf.int32), "int32 from StridedSlice is copied to the GPU for ResourceGather"),
        ((randomness.Random, "integers", _int32_draw), "int32 from Cast is copied to the host for AddV2"),
    ],
    ids=["labels", "plan", "augmentation"],
)
def test_a_use_of_int32_that_needs_the_host_is_found(monkeypatch, fault, phrase):
    monkeypatch.setattr(*fault)
    assert phrase in "\n".join(traced("mnist_autoencoder", "augment.shift_pixels=2").obstacles())


def test_the_doctor_reports_on_a_users_own_model():
    shutil.copy(CHECKOUT / "docs/examples/denoiser.yaml", ".")
    through_text = 'tf.strings.to_number(tf.strings.as_string(batch["image"]))'
    source = (CHECKOUT / "docs/examples/denoiser.py").read_text()
    Path("denoiser.py").write_text(source.replace('clean = batch["image"]', f"clean = {through_text}"))
    text = call("trainer.doctor", "--config=denoiser.yaml").succeeded().text
    assert "AsString of float32 has no GPU kernel" in text
    assert "XLA cannot compile the step: it has no AsString" in text
    call("trainer.doctor", "--config=denoiser.yaml", "--set=runtime.xla=true").refused("Set runtime.xla=false")
    assert "every op has a GPU kernel" in call("trainer.doctor", "--config=times_table").succeeded().text
