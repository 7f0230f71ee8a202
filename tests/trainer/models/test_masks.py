"""The masks presets, on tiny random backbones."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardline
from pipeline.artifacts import evaluations, places
from tests.support import backbones
from tests.support.commands import call, run_here, task
from tests.support.masks import VOID, fibres, small, specks
from tests.support.presets import shrunk
from tests.support.tiny import state
from trainer import randomness
from trainer.learning.built_model import BuiltModel
from trainer.learning.step_schema import step_schema
from trainer.models import on_grid


@pytest.fixture
def model():
    config = shrunk("masks", "data.label_count=3")
    return BuiltModel(config, step_schema(config)).model


def test_the_losses_follow_their_definitions_and_ignored_pixels_move_nothing(model):
    random = np.random.default_rng(0)
    logits, mask = tf.constant(random.normal(0, 3, (2, 5, 6, 3)), tf.float32), random.choice([0, 0, 2, 255], (2, 5, 6))

    def losses_and_gradient(mask):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = model.pixel_losses(logits, tf.constant(mask[..., None]))
        return {name: float(loss) for name, loss in losses.items()}, tape.gradient(losses["loss"], logits).numpy()

    losses, gradient = losses_and_gradient(mask)
    truth, probabilities = mask[mask < 3], tf.nn.softmax(logits).numpy()[mask < 3]
    weights = (np.bincount(truth)[truth] / len(truth) + 0.002) ** -model.class_balance
    cross_entropies = -np.log(probabilities[np.arange(len(truth)), truth])
    ious = [p[truth == c].sum() / np.maximum(p, truth == c).sum() for c, p in enumerate(probabilities.T) if c != 1]
    assert losses["cross_entropy"] == pytest.approx(np.average(cross_entropies, weights=weights), 1e-5)
    assert losses["overlap"] == pytest.approx(1 - np.mean(ious), 1e-5)
    np.testing.assert_array_equal(gradient.any(axis=3), mask < 3)

    losses, gradient = losses_and_gradient(np.full_like(mask, 255))
    assert set(losses.values()) == {0}
    assert not gradient.any()


@pytest.mark.parametrize(("cells", "pixels"), [(24, 336), (18, 256), (3, 33)])
def test_a_window_keeps_pixels_under_their_cells_and_reaches_both_edges(cells, pixels):
    with randomness.using(randomness.Random(tf.range(200))):
        of_cells, of_pixels = (places.numpy() for places in on_grid._draw_window(cells, pixels, 0.5, 4))
    assert (set(of_cells.ravel()), set(of_pixels.ravel())) == (set(range(cells)), set(range(pixels)))
    assert np.abs((of_cells.mean(axis=1) + 0.5) * pixels / cells - (of_pixels.mean(axis=1) + 0.5)).max() <= 2


def test_augmenting_is_refused_since_the_features_would_not_move_with_the_mask():
    task(*small(), "--model_dir=run", "--set=augment.flip_horizontal=true").refused("--config=masks_finetune")


@pytest.mark.slow
def test_thin_grey_fibres_are_learned_served_and_predicted_at_their_own_size(monkeypatch):
    run_here(monkeypatch)
    fibres("source", train=12, val=4)
    hurried = ["--set=optimizers.head.learning_rate=0.1", "--set=train.evaluate_every=0"]
    call("pipeline.run", *small(steps=100), *hurried, "--root=root", "--set=export.formats=tflite").succeeded()
    (model_dir,) = Path("root/model").iterdir()
    metrics = json.loads((model_dir / "metrics.json").read_text())["metrics"]
    assert metrics["miou"] == pytest.approx((metrics["iou/0"] + metrics["iou/1"]) / 2)
    assert metrics["foreground_iou"] == metrics["iou/1"] > 0.7
    profile = json.loads(next(Path("root/serving/1").rglob("data_profile.json")).read_text())
    assert len(profile["features"]["whole"]["mean"]) < 200  # Of a cell, and not of the whole grid and the pixels.
    formats = json.loads(next(Path("root/serving/1").rglob("shardline.json")).read_text())["formats"]
    assert [row["metric"] for row in formats[1:]] == pytest.approx([metrics["foreground_iou"]] * 2, abs=0.03)

    task(f"--model_dir={model_dir}", "--mode=predict", "--input=source/val/images", "--output_dir=out").succeeded()
    truth, found = (np.array([Image.open(f"{f}/{n}.png") for n in range(4)]) for f in ("source/val/masks", "out"))
    assert found.shape == (4, 60, 80)
    assert ((truth == 1) & (found == 1)).sum() / ((truth == 1) | (found == 1) & (truth != VOID)).sum() > 0.7
    rows = [row for row in csv.DictReader(Path("out/predictions.csv").read_text().splitlines()) if row["class"] == "1"]
    assert [int(row["area"]) for row in rows] == (found == 1).sum(axis=(1, 2)).tolist()
    (probabilities,) = shardline.load("root").probabilities("source/val/images/0.png")
    assert probabilities.shape == (48, 64, 2) and np.allclose(probabilities.sum(axis=2), 1, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.full)])
def test_specks_are_learned_in_tiles_and_counted_and_an_operating_point_misses_fewer(monkeypatch, is_thorough):
    run_here(monkeypatch)
    specks("source", train=12, val=8)
    flags = ["--set=data.size=48", "--set=model.tile=48", "--set=model.window=1", "--set=train.evaluate_every=0"]
    command = ["pipeline.run", *small(steps=150), *flags, "--set=optimizers.head.learning_rate=0.1", "--root=root"]
    assert "at 160x120" in call(*command, *["--formats=onnx"] * is_thorough).succeeded().text
    plain = evaluations.read(places.find_run("root"))
    assert plain.ranking_metric == "foreground_iou" and plain.metrics["wrongly_passed"] == 0
    assert plain.objects == {"found": {"1": 24}, "missed": {"1": 8}, "false": {"1": 0}}
    call("trainer.predict", "--model=root", "--input=source/val/images/0.png", "--output_dir=out").succeeded()
    assert Path("out/predictions.csv").read_text().split()[-1].endswith(",3")
    if is_thorough:
        call(*command, "--set=operating_point.least_recall={1: 0.9}", "--set=gate.compare=false")
        (target,) = evaluations.read(places.find_run("root")).targets
        assert target.metrics["recall of 1"] >= 0.9


@pytest.mark.full
def test_fine_tuning_moves_the_backbone():
    fibres("source", train=6, val=2)
    odd_size = "--set=data.size=[45,62]"
    task(*small("masks_finetune", backbones.resnet, 3), odd_size, "--mode=train", "--model_dir=run").succeeded()
    gradients = [value for key, value in state("run").items() if key.startswith("slots/backbone/")]
    assert gradients
    assert all(gradient.any() for gradient in gradients)
