"""Real models of each kind beside the served one, and the card that a version carries."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import shardline
from pipeline.artifacts import exports, outcomes, profiles
from tests.support import photos
from tests.support.commands import call
from tests.support.pictures import picture, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("calls")]
HOSTILE = "<b>[a](b)|`c"

OWN_MASKS = """
import keras
import tensorflow as tf

from trainer.model import Model


class Pixels(Model):
    ranking_metric, higher_is_better, output_kinds = "right", True, {"output": "mask"}

    def build(self):
        layer = keras.layers.Conv2D(len(self.schema.classes), 1)
        return {"pixels": keras.Sequential([keras.Input(self.schema.shapes["image"]), layer])}

    def losses(self, batch):
        logits = self.networks["pixels"](batch["image"])
        return {"loss": tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["mask"][..., 0], logits))}

    def predict(self, inputs):
        return {"output": tf.argmax(self.networks["pixels"](inputs), 3, tf.int32)[..., None]}

    def metrics(self, batch, predictions):
        return {"right": tf.reduce_mean(tf.cast(batch["mask"] == predictions["output"], tf.float32), (1, 2, 3))}
"""


def checks(rule):
    return [check for check in outcomes.Outcome.load("root").checks if check.rule == rule]


def test_a_new_class_hides_no_regression_and_the_user_hears_of_drift_and_of_seen_examples():
    flags = [*photos.small(steps=20), "--engine=strategy", "--root=root", "--source=source"]
    photos.class_folders("source", train=(20, 20, 0), val=(8, 8, 0))
    Path("source/train/green").rename(f"source/train/{HOSTILE}")
    Path("source/val/green").rename(f"source/val/{HOSTILE}")
    call("pipeline.run", *flags).succeeded()
    card = Path("root/serving/1", exports.MODEL_CARD).read_text()
    assert all(
        part in card for part in ("40 in train", f"`` {HOSTILE} ``", "| accuracy | higher | 1.00 (0.81 to 1.00)")
    )
    assert "backbone`. The licence of its weights: not known" in card
    assert profiles.Profile.load("root/serving/1", exports.DATA_PROFILE).features.whole.count == 40

    # The old classes change places in train, and the new one is most of val, so the whole looks better.
    for old, new in (("red", "spare"), (HOSTILE, "red"), ("spare", HOSTILE)):
        Path("source/train", old).rename(Path("source/train", new))
    shutil.move(f"source/train/{HOSTILE}/0.jpg", "source/val/red/learned.jpg")
    counts = {"train": 20, "val": 40}
    write(
        "source", {f"{s}/blue/{n}.jpg": photos.tinted(9 * c + n, "blue") for s, c in counts.items() for n in range(c)}
    )
    Path("root/serving/1", exports.OUT_OF_FOLD).unlink()  # As a version that was not cross-validated.
    refusal = call("pipeline.run", *flags, "--set=gate.beat_baseline=false")
    refusal.refused(
        "On the 2 classes that both models know", "is statistically significant", "learned from 1 of the scored", code=4
    )
    assert [check.passed for check in checks("comparison")] == [True]
    assert all(words in refusal.text for words in ("New classes: blue", "By their features", "check their labels"))


@pytest.mark.full
def test_several_labels_are_compared_on_the_labels_that_both_know():
    flags = [
        *photos.small(steps=20),
        "--engine=strategy",
        "--root=root",
        "--source=source",
        "--set=data.val_fraction=0.4",
    ]
    photos.tagged("source", 70)
    table = Path("source/labels.csv")
    whole = table.read_text()
    table.write_text("".join(f"{line.rpartition(',')[0]}\n" for line in whole.splitlines()))
    call("pipeline.run", *flags).succeeded()
    table.write_text(whole)
    call("pipeline.run", *flags, "--set=gate.tolerance=0.1").succeeded()
    assert "On the 2 classes that both models know, mean_average_precision" in checks("shared_classes")[0].text
    assert "is statistically significant" in checks("noise")[0].text


@pytest.mark.full
def test_a_users_own_masks_are_compared_when_a_class_comes_and_when_it_goes():
    def run(classes, steps):
        files = {}
        for number in range(16):
            mask = np.random.default_rng(number).integers(classes, size=(8, 8), dtype=np.uint8)
            split = "val" if number < 6 else "train"
            files[f"{split}/images/{number}.png"] = np.eye(3, dtype=np.uint8)[mask] * 255
            files[f"{split}/masks/{number}.png"] = mask
        write(f"source{classes}", files)
        places = ["--root=root", f"--source=source{classes}", "--engine=strategy", f"--train_steps={steps}"]
        return call("pipeline.run", "--config=own.yaml", *places)

    Path("own.py").write_text(OWN_MASKS)
    Path("own.yaml").write_text(
        "data: {kind: masks, size: 8}\nmodel: {name: 'own.py:Pixels'}\ntrain: {batch_size: 4}\n"
        "optimizers: {main: {learning_rate: 0.1}}\nschedule: {total_steps: 40}\n"
    )
    run(2, 40).succeeded()
    assert "New classes: 2" in run(3, 40).succeeded().text
    assert "On the 2 classes that both models know, miou is 1" in checks("shared_classes")[0].text
    assert "Classes gone: 2" in run(2, 39).succeeded().text
    assert [check.passed for check in checks("shared_classes")] == [True]


def test_a_leaky_served_model_is_compared_on_new_examples_through_its_own_preprocessing():
    """Fine stripes tell the classes apart at 32 pixels, and vanish at 16."""

    def striped(seed):
        stripes = np.indices((32, 32))[seed % 2] % 2 * 100
        return picture(seed) // 2 + stripes[..., None].astype(np.uint8)

    def run(*flags):
        sizes = [
            "--set=model.widths=[8]",
            "--set=schedule.total_steps=40",
            "--batch_size=16",
            "--set=augment.shift_pixels=0",
        ]
        rates = ["--set=optimizers.biases.learning_rate=0.05", "--set=optimizers.head.learning_rate=2"]
        return call("pipeline.run", "--config=images", "--engine=strategy", "--root=root", *sizes, *rates, *flags)

    for source, val in (("first", range(60, 80)), ("second", range(40, 80))):
        write(source, {f"{'val' if n in val else 'train'}/{n % 2}/{n}.png": striped(n) for n in range(80)})
    run("--source=first").succeeded()
    assert "too small to mean much" in Path("root/serving/1", exports.MODEL_CARD).read_text()
    run("--source=second", "--set=data.size=16").refused("learned from 20", "worse than the served model's 1.0", code=4)
    assert outcomes.Outcome.load("root").comparison["examples"] == 20


@pytest.mark.full
def test_a_renamed_class_is_served_but_not_with_weights_that_were_rolled_back():
    def run(seed):
        flags = [*photos.small(steps=10), f"--seed={seed}", "--engine=strategy", "--root=root", "--source=source"]
        return call("pipeline.run", *flags, "--set=data.layout=table").succeeded().text

    def label(name):
        rows = [
            f"{path.relative_to('source')},{path.parent.name.replace('red', name)}"
            for path in Path("source").rglob("*.jpg")
        ]
        Path("source/labels.csv").write_text("\n".join(["file,label", *rows]))

    photos.class_folders("source", train=(12, 12, 12), val=(5, 5, 5))
    for seed, name, expected in ((0, "red", "version 1"), (0, "rot", "version 2"), (1, "rot", "version 3")):
        label(name)
        assert f"is served as {expected}" in run(seed)
    assert shardline.load("root/serving/2").classes == ("blue", "green", "rot")
    call("pipeline.versions", "--root=root", "--rollback").succeeded()
    label("rouge")
    assert "rolled back" in run(1)
