"""Test-time augmentation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import shardline
from tests.support.commands import task
from tests.support.photos import COLOURS, class_folders, small, tinted
from trainer import views

KEY = "--set=evaluate.test_time_augmentation"


@pytest.mark.parametrize("side, shift", [(8, 1), (64, 2)])
def test_each_picture_gets_the_weighted_mean_of_its_own_views(side, shift):
    pictures, weights = (np.random.default_rng(0).random(shape, "f") for shape in ((3, side, side, 1), (side**2, 2)))

    def answer(seen):
        return np.reshape(seen, (len(seen), -1)) @ weights

    def mirrored(seen):
        return (answer(seen) + answer(seen[:, :, ::-1])) / 2

    padded = np.pad(pictures, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
    shifted = (mirrored(padded[:, :side, :side]) + mirrored(padded[:, -side:, -side:])) / 2
    expected = {"none": answer(pictures), "mirror": mirrored(pictures)}
    for name, value in (expected | {"mirror_and_shift": (mirrored(pictures) + shifted) / 2}).items():
        np.testing.assert_allclose(views.averaged(answer, tf.constant(pictures), name), value, rtol=1e-5)


@pytest.mark.xdist_group("fast_convnet")
def test_a_finished_run_gains_it_in_its_export_with_no_training(tiny):
    shutil.copytree(tiny.finished("fast_convnet"), "run")
    picture, gaps = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8), {}
    for name in ("none", "mirror"):
        task("--model_dir=run", "--mode=export", f"{KEY}={name}").succeeded()
        gaps[name] = np.ptp(shardline.load("run").predict([picture, picture[:, ::-1]])["probabilities"], axis=0).max()
    assert gaps["mirror"] < 1e-6 < 1e-4 < gaps["none"]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["val", pytest.param("train", marks=pytest.mark.full)])
def test_photos_scores_on_stored_features_what_its_export_answers(split):
    class_folders("source", train=(6, 6, 6), val=(3, 3, 3))
    Path("source/val/blue/wrong.jpg").write_bytes(tinted(999, "red"))  # So that no probability is close to 1.
    flags = [*small(), "--source=source", "--model_dir=run", "--engine=strategy", f"--split={split}"]
    task(*flags, f"{KEY}=mirror_and_shift").succeeded()
    files = sorted(Path("source", split).glob("*/*"))
    chances = shardline.load("run").predict(files)["probabilities"]
    loss = -np.mean(
        [np.log(row[sorted(COLOURS).index(file.parent.name)]) for file, row in zip(files, chances, strict=True)]
    )
    assert loss == pytest.approx(json.loads(Path("run/metrics.json").read_text())["metrics"]["log_loss"], rel=1e-3)


def test_a_model_that_is_no_classifier_refuses_it(tiny):
    tiny.train("times_table", "run", f"{KEY}=mirror").refused("is for classifiers")
