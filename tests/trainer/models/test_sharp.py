"""The sharp presets, on a tiny random backbone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import exports
from pipeline.fields import Image
from pipeline.schema import Schema
from tests.support import backbones
from tests.support.commands import ONE_ENGINE, call, run_here, task
from tests.support.pictures import picture, write
from tests.support.presets import SHRUNK, shrunk
from tests.support.schemas import schema_for
from tests.support.tiny import assert_identical, state
from trainer.learning.built_model import BuiltModel

PICTURES = np.stack([picture(seed, 48, 48) for seed in range(24)]) / np.float32(255)


def started(inputs, targets, preset="pairs_sharp"):
    schema = Schema("pairs", {"input": Image(inputs.shape[1:], "uint8"), "target": Image(targets.shape[1:], "uint8")})
    model = BuiltModel(shrunk(preset), schema).model
    model.initialize({"input": inputs, "target": targets})
    return model


def flags(preset, *more):
    shrunk(preset)
    settings = [*SHRUNK["sharp"], "schedule.total_steps=12", "evaluate.kid=false", "data.input_side=left", *more]
    return [f"--config={preset}", "--source=source", *(f"--set={setting}" for setting in settings)]


def write_pairs(convert):
    """The target is the input's square, which no linear map gives."""
    names = [f"{split}/{n}.png" for split, count in (("train", 12), ("val", 6), ("test", 6)) for n in range(count)]
    write("source", {name: convert(np.hstack([p, p**2])) for name, p in zip(names, PICTURES, strict=True)})


def test_an_untrained_model_hands_back_an_input_that_is_close_to_its_target_and_draws_a_tile_as_it_draws_the_whole():
    noise = np.random.default_rng(0).normal(0, 0.02, PICTURES.shape).astype(np.float32)
    model = started(PICTURES, PICTURES + noise)
    np.testing.assert_allclose(model.predict(tf.constant(PICTURES))["output"], PICTURES, atol=2e-3)
    assert model.start.error.numpy() == pytest.approx(np.abs(noise).mean(), rel=0.02)

    for weight in model.networks["generator"].trainable_weights:
        if "gain" in weight.name or "bias" in weight.name:
            weight.assign(tf.ones(weight.shape))
        if "strength" in weight.name:
            weight.assign(tf.zeros(weight.shape))
    draw, wide = model.signatures()["full_resolution"].function, np.hstack(PICTURES[:4])[None]
    whole = draw(tf.constant(wide))["output"].numpy()
    assert np.abs(whole - wide).mean() > 0.01
    np.testing.assert_allclose(draw(tf.constant(wide[:, :, :131]))["output"][:, :, :64], whole[:, :, :64], atol=1e-5)
    flat = draw(tf.fill((1, 32, 32, 3), 0.5))["output"].numpy()[0, ::2, ::2]
    assert np.ptp(flat, axis=(0, 1)).max() < 1e-5  # So nothing marks an edge.


def test_hues_that_the_input_leaves_open_are_spread_as_the_targets_are_and_brightness_is_not():
    targets = np.random.default_rng(0).uniform(0.2, 0.8, (200, 1, 1, 3)).astype(np.float32) * np.ones((48, 48, 1), "f")
    inputs = np.stack([picture(seed, 48, 48) for seed in range(200)]) / np.float32(255)
    palette = started(inputs, targets, "facades_sharp").palette
    brightness, *hues = palette(palette.colours_for(inputs)).numpy().std(0)[:3]
    assert brightness < 0.3
    assert hues == pytest.approx([0.85, 0.85], abs=0.1)


def test_a_backbone_that_is_no_resnet_is_refused():
    config = shrunk("pairs_sharp", f"model.backbone={backbones.dinov2('transformer')}")
    with pytest.raises(InputError, match="is no ResNet"):
        BuiltModel(config, schema_for(config.data))


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [("data.size=16", "at least 32"), ("data.size=200", "multiples of 16"), ("model.window=100", "model.window")],
)
def test_sizes_that_the_generator_cannot_halve_are_refused(setting, phrase):
    task("--config=pairs_sharp", "--source=source", "--model_dir=run", f"--set={setting}").refused(phrase)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ONE_ENGINE)
def test_a_resumed_run_is_bit_identical(engine):
    write_pairs(lambda pixels: np.uint8(255 * pixels))
    common = [*flags("facades_sharp"), "--mode=train", f"--engine={engine}"]
    task(*common, "--model_dir=unbroken", "--set=train.checkpoint_every=7").succeeded()
    shutil.copytree("unbroken", "resumed", ignore=shutil.ignore_patterns("model.ckpt-12*"))
    assert "Resuming from step 7" in task(*common, "--model_dir=resumed").succeeded().text
    assert_identical(state("resumed"), state("unbroken"))


@pytest.mark.slow
def test_grey_16_bit_pairs_are_learnt_gated_and_exported_as_the_generator_alone(monkeypatch):
    run_here(monkeypatch)
    write_pairs(lambda pixels: np.uint16(65535 * pixels[..., 0]))
    scoring = ["evaluate.kid=true", f"evaluate.kid_backbone={backbones.dinov2('scorer')}"]
    settings = flags("facades_sharp", "data.channels=1", "schedule.total_steps=80", "model.pixel_weight=8", *scoring)
    call("pipeline.run", *settings, "--root=root", "--formats=saved_model,tflite").succeeded()
    (model_dir,) = Path("root/model").iterdir()
    scores = json.loads((model_dir / "metrics.json").read_text())
    assert scores["metrics"]["kid"] < scores["baseline"]["kid"]
    assert scores["metrics"]["l1"] < scores["baseline"]["l1"] / 2

    shutil.rmtree("resnet")
    assert "tflite" in {row["name"] for row in exports.describe("root/serving/1")["formats"]}
    served = tf.saved_model.load("root/serving/1")
    generator = [value.size for key, value in state(model_dir).items() if key.startswith("weights/generator/")]
    assert sum(int(tf.size(weight)) for weight in served.weights) == sum(generator)
    image = np.uint16(65535 * PICTURES[:1, :37, :5, :1])
    output = served.signatures["full_resolution"](image=image)["output"].numpy()
    assert (output.shape, output.dtype) == (image.shape, np.uint16)
    assert (output % 257).any()
